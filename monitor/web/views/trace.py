"""One trace: its verdict, its transition graph and its steps."""

from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.views.decorators.http import require_safe

from monitor import liveness
from monitor.detection import Graph, Node
from monitor.events import Event, clean_text
from monitor.models import Client, StoredEvent, Trace, Workflow
from monitor.web import graph
from monitor.web.live import render_live

PAGE_SIZE = 40


class Row(NamedTuple):
    position: int
    event: Event
    at: datetime


class Window(forms.Form):
    """Where the page of events begins. Without it the page follows the newest."""

    at = forms.IntegerField(min_value=0, max_value=2**62)


@require_safe
def trace_page(request: HttpRequest, trace_id: str) -> HttpResponse:
    traces = Trace.objects.select_related("analysis").defer("analysis__state").prefetch_related("findings", "commands")
    trace = get_object_or_404(traces, trace_id=clean_text(trace_id))
    window = Window(request.GET)
    start = window.cleaned_data["at"] if window.is_valid() else None
    rows = _rows(trace, start)
    context = {
        "trace": trace,
        "verdict": trace.verdict,
        "other_findings": [finding for finding in trace.findings.all() if finding != trace.verdict],
        "drawing": _drawing(trace),
        "rows": rows,
        "following": start is None,
        "earlier": _earlier(trace, rows[0].position if rows else trace.events),
        "later": rows[-1].position + 1 if start is not None and len(rows) == PAGE_SIZE else None,
        "waits": trace.open_waits,
        "heartbeat": liveness.last_heartbeat(trace) if trace.is_open else None,
        "patience": Workflow.by_name([trace.workflow])[trace.workflow].patience,
        "client": Client.objects.filter(pk__in=trace.client_ids[-1:]).first(),
        "parent": Trace.objects.filter(trace_id=trace.parent_trace_id).first(),
        "children": Trace.objects.filter(parent_trace_id=trace.trace_id).detailed().order_by("-pk")[:PAGE_SIZE],
    }
    return render_live(request, "trace.html", context)


def _shown(trace: Trace) -> QuerySet[StoredEvent]:
    """A wait is left out unless it has a finding: the call that it announced follows, or is shown as in flight."""
    overdue = [finding.onset for finding in trace.findings.all() if finding.is_about_wait]
    return StoredEvent.objects.filter(~Q(kind="wait") | Q(position__in=overdue), trace=trace)


def _rows(trace: Trace, start: int | None) -> list[Row]:
    if start is None:
        stored = list(_shown(trace).order_by("-position")[:PAGE_SIZE])[::-1]
    else:
        stored = list(_shown(trace).filter(position__gte=start).order_by("position")[:PAGE_SIZE])
    events = [(row, StoredEvent.decode(row.body)) for row in stored]
    return [
        Row(row.position, event, row.received_at if event.ts is None else datetime.fromtimestamp(event.ts, UTC))
        for row, event in events
    ]


def _earlier(trace: Trace, first: int) -> int | None:
    before = _shown(trace).filter(position__lt=first).order_by("-position").values_list("position", flat=True)
    return min(before[:PAGE_SIZE], default=None)


def _drawing(trace: Trace) -> graph.Drawing | None:
    if not trace.analysis.graph:
        return None
    transitions = msgspec.json.decode(trace.analysis.graph, type=Graph)
    verdict = trace.verdict
    cycle = msgspec.convert(verdict.cycle, list[Node]) if verdict and verdict.holds else []
    return graph.draw(transitions, cycle) if transitions.nodes else None
