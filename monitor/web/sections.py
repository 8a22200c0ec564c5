"""The figures and the lists of traces on a board, of one project or of several."""

from datetime import datetime, timedelta
from typing import Any, NamedTuple

from monitor.core import statuses
from monitor.models import Project, Trace
from monitor.models.project import Projects
from monitor.models.trace import TraceQuerySet
from monitor.queries.overview import Overview
from monitor.queries.search import ENDED_BADLY, Rank
from monitor.web.live import MOST_HELD, Held

RECENT = timedelta(minutes=15)
ROWS = {"ended": 5, "trouble": 50, "healthy": 20}
HALTED_ROWS = 2  # Of those for ended traces.


class Section(NamedTuple):
    traces: list[Trace]
    pks: list[int]  # Of all its traces, shown or not.
    is_held: bool
    is_left_out: bool  # It has rows, which the page would not show now.

    @property
    def total(self) -> int:
        return len(self.pks)

    @property
    def has_more(self) -> bool:
        return self.total > len(self.traces)


def tiles(running: Overview) -> dict[str, Any]:
    """The context of `board/tiles.html`."""
    counts = running.counts
    return {
        "overview": running,
        "running": counts.total(),
        **{rank.name.lower(): counts[rank] for rank in (Rank.LOOPING, Rank.HUNG, Rank.SUSPECT, Rank.LOST)},
        "waiting": counts[Rank.WAITING] + counts[Rank.KEPT_WAITING],
        "kept_waiting": counts[Rank.KEPT_WAITING],
    }


def listed(traces: TraceQuerySet, running: Overview, now: datetime) -> dict[str, list[int]]:
    """The keys of each section's traces, in its order. `running` is the overview of `traces`."""
    ended = _ended(traces.filter(ENDED_BADLY, ended_at__gt=now - RECENT))
    return {"ended": ended, "trouble": running.trouble, "healthy": running.healthy}


def _ended(traces: TraceQuerySet) -> list[int]:
    """300 halts must not hide one cap hit, nor 300 cap hits the proof of the halt that someone has just given."""
    rows = traces.order_by("-ended_at").values_list("pk", "status")
    halted = [pk for pk, status in rows if status == statuses.HALTED]
    others = [pk for pk, status in rows if status != statuses.HALTED]
    first = ROWS["ended"] - len(halted[:HALTED_ROWS])
    return [*others[:first], *halted, *others[first:]]


def shown(project: Project | Projects, lists: dict[str, list[int]], held: Held, is_folded: bool) -> dict[str, Section]:
    """A held section keeps its rows where they are, whatever becomes of them. New ones join at its end."""
    left_out = "healthy" if is_folded and lists["healthy"] and "healthy" not in held else None
    taken = {pk for name in lists for pk in held.get(name, [])}
    rows = {}
    for name, pks in lists.items():
        new = [] if name == left_out else [pk for pk in pks[: ROWS[name]] if pk not in taken]
        rows[name] = [*held.get(name, []), *new][:MOST_HELD]
        taken.update(rows[name])
    traces = project.traces.detailed().in_bulk(taken)
    return {
        name: Section([traces[pk] for pk in pks if pk in traces], lists[name], name in held, name == left_out)
        for name, pks in rows.items()
    }
