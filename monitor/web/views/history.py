"""Every trace, newest first."""

from django import forms
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from monitor.models import Finding, Trace
from monitor.models.trace import DEMO_ENVIRONMENT
from monitor.web.formats import words

PAGE_SIZE = 50
_STATUSES = ("running", "completed", "failed", "cap_hit", "halted", "abandoned")


class Filters(forms.Form):
    workflow = forms.CharField(required=False)
    status = forms.ChoiceField(required=False, choices=[("", "Any"), *((s, words(s)) for s in _STATUSES)])
    finding = forms.ChoiceField(required=False, choices=[("", "Any"), ("looping", "Looping"), ("suspect", "Suspect")])
    before = forms.IntegerField(required=False)


@require_safe
def history(request: HttpRequest) -> HttpResponse:
    form = Filters(request.GET)
    found = _matching(form) if form.is_valid() else []
    context = {
        "form": form,
        "traces": found[:PAGE_SIZE],
        "older": found[PAGE_SIZE - 1].pk if len(found) > PAGE_SIZE else None,
        "has_demo": Trace.objects.filter(environment=DEMO_ENVIRONMENT).exists(),
    }
    return render(request, "history.html", context)


def _matching(form: Filters) -> list[Trace]:
    wanted = form.cleaned_data
    traces = Trace.objects.detailed().filter(**{name: wanted[name] for name in ("workflow", "status") if wanted[name]})
    if wanted["finding"]:
        traces = traces.filter(Exists(Finding.objects.filter(trace=OuterRef("pk"), level=wanted["finding"])))
    if wanted["before"]:
        traces = traces.filter(pk__lt=wanted["before"])
    return list(traces.order_by("-pk")[: PAGE_SIZE + 1])
