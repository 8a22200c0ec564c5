"""Every trace, newest first."""

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from monitor.models import Trace
from monitor.models.trace import DEMO_ENVIRONMENT
from monitor.reports import days
from monitor.reports.figures import COUNTED
from monitor.reports.period import ALWAYS
from monitor.search import TraceFilter

PAGE_SIZE = 50


class Page(forms.Form):
    before = forms.IntegerField(min_value=0, max_value=2**62)


@require_safe
def history(request: HttpRequest) -> HttpResponse:
    form, page = TraceFilter(request.GET), Page(request.GET)
    if scope := form.scope:
        days.keep_up()
    traces = form.apply(Trace.objects.detailed())
    if page.is_valid():
        traces = traces.filter(pk__lt=page.cleaned_data["before"])
    found = list(traces.order_by("-pk")[: PAGE_SIZE + 1])
    context = {
        "form": form,
        "traces": found[:PAGE_SIZE],
        "older": found[PAGE_SIZE - 1].pk if len(found) > PAGE_SIZE else None,
        "has_demo": Trace.objects.filter(environment=DEMO_ENVIRONMENT).exists(),
    }
    if scope or "hour" in form.chosen:
        context["total"] = form.apply(Trace.objects.all()).count()
    if scope:
        context |= {
            "counted": COUNTED[form.chosen.get("counted", "traces")],
            "scope": None if scope.period == ALWAYS else scope,
            "zone": settings.REPORT_TIMEZONE,
        }
    return render(request, "history.html", context)
