"""The board: what needs a person now, worst first."""

from datetime import timedelta
from typing import NamedTuple

from django.db.models import F
from django.db.models.lookups import Exact
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.http import require_safe

from monitor.models import Trace
from monitor.overview import overview
from monitor.search import ENDED_BADLY, Rank, TraceFilter
from monitor.web.live import MOST_HELD, held_rows, one_moment, render_live
from monitor.web.views.connect import connect_form
from monitor.web.views.incidents import on_board

RECENT = timedelta(minutes=15)
ROWS = {"ended": 5, "trouble": 50, "healthy": 20}


class Section(NamedTuple):
    traces: list[Trace]
    total: int
    is_held: bool

    @property
    def has_more(self) -> bool:
        return self.total > len(self.traces)


@require_safe
@one_moment()
def board(request: HttpRequest) -> HttpResponse:
    form, now = TraceFilter(request.GET), timezone.now()
    matching = form.apply(Trace.objects.all())
    running = overview(matching, now)
    # Somebody has seen to those that were halted, and 300 of them must not hide one cap hit.
    ended = matching.filter(ENDED_BADLY, ended_at__gt=now - RECENT)
    ended = ended.order_by(Exact(F("status"), "halted"), "-ended_at")
    lists = {
        "ended": list(ended.values_list("pk", flat=True)),
        "trouble": running.trouble,
        "healthy": running.healthy,
    }
    counts = running.counts
    context = {
        "form": form,
        "any_traces": Trace.objects.exists(),
        "overview": running,
        "running": counts.total(),
        **{rank.name.lower(): counts[rank] for rank in (Rank.LOOPING, Rank.HUNG, Rank.SUSPECT, Rank.LOST)},
        "waiting": counts[Rank.WAITING] + counts[Rank.KEPT_WAITING],
        "kept_waiting": counts[Rank.KEPT_WAITING],
        **_sections(lists, held_rows(request)),
        **on_board(request),
    }
    return render_live(request, "board.html", {**context, **connect_form(request)})


def _sections(lists: dict[str, list[int]], held: dict[str, list[int]]) -> dict[str, Section]:
    """A held section keeps its rows where they are, whatever becomes of them. New ones join at its end."""
    taken = {pk for name in lists for pk in held.get(name, [])}
    shown = {}
    for name, pks in lists.items():
        shown[name] = [*held.get(name, []), *(pk for pk in pks[: ROWS[name]] if pk not in taken)][:MOST_HELD]
        taken.update(shown[name])
    traces = Trace.objects.detailed().in_bulk(taken)
    return {
        name: Section([traces[pk] for pk in pks if pk in traces], len(lists[name]), name in held)
        for name, pks in shown.items()
    }
