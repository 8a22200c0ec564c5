"""The board: what needs a person now, worst first."""

from datetime import timedelta

from django.db.models import Case, Count, Exists, F, OuterRef, Q, When
from django.db.models.functions import Now
from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from monitor.models import Command, Finding, Trace
from monitor.web.live import render_live
from monitor.web.views.connect import connect_form

RECENT = timedelta(minutes=15)
TROUBLE_ROWS = 100
OTHER_ROWS = 10

_findings = Finding.objects.filter(trace=OuterRef("pk"))
_pauses = Command.objects.filter(trace=OuterRef("pk"), action="pause", lifted_by=None, delivered_at__isnull=False)
_HELD = Exists(_pauses) & ~Exists(Command.objects.filter(trace=OuterRef("pk"), action="halt"))
_HANGS = Q(waits__contains=[{"on": "tool", "overdue": True}]) | Q(waits__contains=[{"on": "llm", "overdue": True}])
_ASKS = Q(waits__contains=[{"on": "human"}])

_LOOPING, _HUNG, _SUSPECT, _LOST, _KEPT_WAITING, _COMMANDED, _HEALTHY = range(7)
_RANK = Case(
    When(lost_since__isnull=False, then=_LOST),  # Whatever it did before, it spends nothing now.
    When(Exists(_findings.filter(recovered_at=None, level="looping")), then=_LOOPING),
    When(_HANGS & ~_HELD, then=_HUNG),
    When(Exists(_findings.filter(recovered_at=None, key__gte=0)), then=_SUSPECT),
    When(waits__contains=[{"on": "human", "overdue": True}], then=_KEPT_WAITING),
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
        "hung": by_rank.get(_HUNG, 0),
        "lost": by_rank.get(_LOST, 0),
        "waiting": running.filter(_ASKS & ~_HANGS & ~_HELD, lost_since=None).count(),
        "kept_waiting": by_rank.get(_KEPT_WAITING, 0),
        "trouble": running.exclude(rank=_HEALTHY).detailed().order_by(*worst_first)[:TROUBLE_ROWS],
        "trouble_count": sum(by_rank.values()) - by_rank.get(_HEALTHY, 0),
        "ended": ended_badly.detailed().order_by("-ended_at")[:OTHER_ROWS],
        "ended_count": ended_badly.count(),
        "healthy": running.filter(rank=_HEALTHY).detailed().order_by("-pk")[:OTHER_ROWS],
        "healthy_count": by_rank.get(_HEALTHY, 0),
    }
    return render_live(request, "board.html", {**context, **connect_form(request)})
