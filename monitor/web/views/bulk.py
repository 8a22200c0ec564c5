"""A bulk halt: the exact set first, then the result for each trace."""

from collections import Counter, defaultdict
from datetime import timedelta
from typing import NamedTuple

from django import forms
from django.core.paginator import Paginator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_safe

from monitor import limits
from monitor.accounts.roles import Role
from monitor.control import blocks, bulk
from monitor.control.bulk import Member, Result
from monitor.models import BulkHalt, Trace
from monitor.search import TraceFilter
from monitor.web.access import needs
from monitor.web.live import one_moment, render_live
from monitor.web.views.commands import problems, refusal

PAGE_SIZE = 100
BLOCKS_OFFERED = 12


class Keys(forms.RegexField):
    """Many keys in one field, because Django refuses a form of more than 1,000."""

    def __init__(self, required: bool = True) -> None:
        message = "The list of traces cannot be read. Go back and choose them again."
        errors = {"invalid": message, "required": message}
        super().__init__(r"^[0-9]{1,18}(,[0-9]{1,18})*\Z", required=required, error_messages=errors)

    def clean(self, value: object) -> set[int]:
        keys = {int(key) for key in super().clean(value).split(",") if key}
        if len(keys) > limits.TRACES_PER_BULK_HALT:
            raise forms.ValidationError(f"A bulk halt takes at most {limits.TRACES_PER_BULK_HALT:,} traces.")
        return keys


class Choice(forms.Form):
    traces = Keys(required=False)
    incident = forms.IntegerField(required=False, min_value=0, max_value=2**62)


class Order(forms.Form):
    traces = Keys()
    reason = forms.CharField(required=False, max_length=limits.COMMAND_CHARS)
    seconds = forms.IntegerField(required=False, min_value=1, max_value=limits.BLOCK_SECONDS)


class Target(NamedTuple):
    """A workflow in an environment. A form names it by one of its traces, since a name may not survive the trip."""

    example: Member
    has_one_version: bool


@needs(Role.OPERATOR)
@never_cache
@require_http_methods(["GET", "HEAD", "POST"])
def bulk_halt(request: HttpRequest) -> HttpResponse:
    return _halt(request) if request.method == "POST" else _preview(request)


@require_safe
def results(request: HttpRequest, pk: int) -> HttpResponse:
    made = get_object_or_404(BulkHalt, pk=pk)
    members = bulk.results(made)
    counts = Counter(member.result for member in members)
    only = request.GET.get("result")
    page = Paginator([m for m in members if not only or m.result == only], PAGE_SIZE).get_page(request.GET.get("page"))
    traces = Trace.objects.detailed().in_bulk([member.pk for member in page])
    context = {
        "made": made,
        "total": len(members),
        "counts": [(result, counts[result]) for result in Result],
        "awaited": counts[Result.REQUESTED] + counts[Result.DELIVERED],
        "unreachable": counts[Result.CANNOT_BE_HALTED],
        "only": only,
        "page": page,
        "rows": [(traces[member.pk], member.result) for member in page if member.pk in traces],
        "targets": _targets(members),
    }
    return render_live(request, "bulk/results.html", context)


def _preview(request: HttpRequest) -> HttpResponse:
    choice, chosen = Choice(request.GET), TraceFilter(request.GET)
    if not choice.is_valid() or any(name in request.GET and not request.GET[name].strip() for name in choice.fields):
        traces = Trace.objects.none()
    elif choice.cleaned_data["traces"]:
        traces = Trace.objects.filter(pk__in=choice.cleaned_data["traces"])
    elif choice.cleaned_data["incident"] is not None:
        traces = bulk.of_incident(choice.cleaned_data["incident"])
    else:
        traces = bulk.matching(chosen)
    narrowing = request.GET.copy()
    if choice.is_valid() and not choice.cleaned_data["traces"]:
        narrowing.pop("incident", None)  # As a filter it goes by findings, and a fleet incident has none.
    with one_moment():
        found = bulk.preview(TraceFilter(narrowing).apply(traces))
    context = {
        "preview": found,
        "filters": chosen.chosen,
        "problems": f"{problems(choice)} {problems(chosen)}".strip(),
        "keys": ",".join(str(member.pk) for member in found.members),
        "to_halt": sum(member.result is None for member in found.members),
        "targets": _targets([member for member in found.members if member.result is None]),
    }
    return render(request, "bulk/preview.html", context)


@transaction.atomic
def _halt(request: HttpRequest) -> HttpResponse:
    order = Order(request.POST)
    if not order.is_valid():
        return refusal(problems(order))
    actor, keys, reason = request.user.get_username(), order.cleaned_data["traces"], order.cleaned_data["reason"]
    if seconds := order.cleaned_data["seconds"]:
        scopes = {pk: scope for pk in keys if (scope := request.POST.get(f"block-{pk}"))}
        for trace in Trace.objects.filter(pk__in=scopes).exclude(workflow=""):
            version = trace.version if scopes[trace.pk] == "version" else ""
            blocks.block(trace.workflow, version, trace.environment, timedelta(seconds=seconds), actor, reason)
    return redirect(bulk.halt(keys, actor, reason))


def _targets(members: list[Member]) -> list[Target]:
    """What could be blocked, the most numerous first."""
    groups = defaultdict(list)
    for member in members:
        if member.workflow:
            groups[member.workflow, member.environment].append(member)
    return [
        Target(group[0], bool(group[0].version) and len({member.version for member in group}) == 1)
        for group in sorted(groups.values(), key=len, reverse=True)[:BLOCKS_OFFERED]
    ]
