"""The operator route that downloads a trace."""

from django.http import HttpRequest, StreamingHttpResponse
from ninja import Router

from api import schemas
from api.errors import Refused
from monitor import exports
from monitor.events import clean_text
from monitor.models import Trace

router = Router(tags=["Exports"])


# The id comes last, and not under `/traces`: there, `job/graph` could be the id of another trace.
@router.get(
    "/exports/{kind}/{text:trace_id}", response={200: None, frozenset({400, 401, 403, 404, 409}): schemas.Error}
)
def export_trace(request: HttpRequest, kind: exports.Kind, trace_id: str) -> StreamingHttpResponse:
    """A file: the graph and cycles as JSON, a replay fixture, or a pytest file. Percent-encode the id."""
    trace = Trace.objects.filter(trace_id=clean_text(trace_id)).first()
    if trace is None:
        raise Refused(404, "There is no trace with this id.")
    try:
        file = exports.export(trace, kind)
    except exports.NothingToReplay as error:
        raise Refused(409, str(error)) from None
    return StreamingHttpResponse(file.chunks, headers=file.headers)
