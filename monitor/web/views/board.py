"""The board: what needs a person now, worst first."""

from datetime import timedelta

from django.db.models import Case, Count, Exists, F, OuterRef, Q, When
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from monitor.models import Command, Finding, Trace
from monitor.web.live import render_live

RECENT = timedelta(minutes=15)
TROUBLE_ROWS = 100
OTHER_ROWS = 10

_findings = Finding.objects.filter(trace=OuterRef("pk"))
_LOOPING, _SUSPECT, _COMMANDED, _HEALTHY = range(4)
_RANK = Case(
    When(Exists(_findings.filter(recovered_at=None, level="looping")), then=_LOOPING),
    When(Exists(_findings.filter(recovered_at=None)), then=_SUSPECT),
    When(
        Exists(Command.objects.filter(trace=OuterRef("pk"), action__in=["halt", "pause"], lifted_by=None)),
        then=_COMMANDED,
    ),
    default=_HEALTHY,
)


@require_safe
def board(request: HttpRequest) -> HttpResponse:
    running = Trace.objects.filter(status="running").annotate(rank=_RANK)
    by_rank = dict(running.order_by().values_list("rank").annotate(Count("pk")))
    ended_badly = Trace.objects.filter(
        Q(status__in=["cap_hit", "halted"]) | Exists(_findings.filter(recovered_at=None, level="looping")),
        ended_at__gt=Now() - RECENT,
    )
    worst_first = ("rank", F("cost_usd").desc(nulls_last=True), "-steps", "pk")
    context = {
        "trouble_rows": TROUBLE_ROWS,
        "other_rows": OTHER_ROWS,
        "any_traces": Trace.objects.exists(),
        "running": sum(by_rank.values()),
        "looping": by_rank.get(_LOOPING, 0),
        "suspect": by_rank.get(_SUSPECT, 0),
        "trouble": running.exclude(rank=_HEALTHY).detailed().order_by(*worst_first)[:TROUBLE_ROWS],
        "trouble_count": sum(by_rank.values()) - by_rank.get(_HEALTHY, 0),
        "ended": ended_badly.detailed().order_by("-ended_at")[:OTHER_ROWS],
        "ended_count": ended_badly.count(),
        "healthy": running.filter(rank=_HEALTHY).detailed().order_by("-pk")[:OTHER_ROWS],
        "healthy_count": by_rank.get(_HEALTHY, 0),
    }
    return render_live(request, "board.html", context)
