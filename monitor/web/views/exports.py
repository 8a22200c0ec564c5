"""The downloads in a trace's Export menu."""

from typing import get_args

from django.http import Http404, HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_safe

from monitor import exports
from monitor.events import clean_text
from monitor.models import Trace


@require_safe
def download(request: HttpRequest, kind: exports.Kind) -> HttpResponse | StreamingHttpResponse:
    if kind not in get_args(exports.Kind):
        raise Http404
    trace = get_object_or_404(Trace, trace_id=clean_text(request.GET.get("trace", "")))
    try:
        file = exports.export(trace, kind)
    except exports.NothingToReplay as error:
        return HttpResponse(str(error), status=409, content_type="text/plain; charset=utf-8")
    return StreamingHttpResponse(file.chunks, headers=file.headers)
