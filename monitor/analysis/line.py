"""The traces that wait for analysis, and which of them share the next round.

Those that wait for the embedding model have a line and rounds of their own. In each line, projects take turns. A
project's round is dealt out in turn to its keys, to their running and their ended traces, and to the newest and the
longest waiting of those. So a fresh trace does not wait for a backlog, and none waits for ever.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from monitor.core import sql
from monitor.models.predicates import RUNNING

_Name = TypeVar("_Name", bound=Hashable)

WINDOW = 200  # Rows read at each end of a key's backlog, so that a round costs the same however long that is.
ENDED_SHARE = 0.25  # Of the room in a round, while any running trace waits. It also keeps that round short.

_END = """(
    SELECT b.id, trace_id, a.cursor, a.strikes, a.advanced_at FROM monitor_backlog b, LATERAL (
        SELECT cursor, strikes, advanced_at FROM monitor_analysis
        WHERE trace_id = b.trace_id AND coalesce(leased_until < now(), true) LIMIT 1
    ) a WHERE (wants_model, key_pk, has_ended) = (%(with_model)s, keys.pk, part.has_ended)
    ORDER BY since {} LIMIT %(window)s
)"""
# `keys` skips through the index from one key to the next. The backlog's size changes faster than its statistics, so
# the planner is told to use the index.
#
# A trace that has had a turn goes to the back. Each waiting event counts as 10 ms less of waiting, up to 10 s, so small
# backlogs come first.
_READ = f"""
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    WITH RECURSIVE keys(pk) AS (
        SELECT min(key_pk) FROM monitor_backlog WHERE wants_model = %(with_model)s
        UNION ALL SELECT (SELECT min(key_pk) FROM monitor_backlog WHERE wants_model = %(with_model)s AND key_pk > pk)
        FROM keys WHERE pk IS NOT NULL
    ), seen AS (
        SELECT trace_id, cursor, strikes, advanced_at, min(keys.pk) AS key_pk, count(*) AS rows
        FROM keys, (VALUES (false), (true)) part(has_ended),
        LATERAL ({_END.format("ASC")} UNION {_END.format("DESC")}) b
        GROUP BY trace_id, cursor, strikes, advanced_at
    )
    SELECT trace_id, project_id, key_pk, has_ended, cursor, until, date_part('epoch', newest),
        date_part('epoch', greatest(oldest, advanced_at))
            + CASE strikes WHEN 0 THEN least(until - cursor, 1000) ELSE 0 END * 0.01::float,
        rows
    FROM seen, LATERAL (
        SELECT project_id, NOT {RUNNING.sql()} AS has_ended FROM monitor_trace WHERE id = seen.trace_id LIMIT 1
    ) t, LATERAL (
        SELECT max(until) AS until, min(since) AS oldest, max(since) AS newest FROM monitor_backlog
        WHERE trace_id = seen.trace_id
    ) waiting ORDER BY trace_id
"""
_WANTS_MODEL = "SELECT key_pk FROM monitor_backlog WHERE wants_model ORDER BY key_pk LIMIT 1"

# Each process takes turns by itself, which is fair in sum and needs no shared state.
_last_led: dict[Hashable, int] = {}
_turns = itertools.count(1)


class Waiting(NamedTuple):
    pk: int
    project_pk: int
    key_pk: int
    has_ended: bool
    cursor: int
    until: int
    arrived_at: float  # Of its newest event.
    place: float


class Size(NamedTuple):
    """Of a round."""

    traces: int
    events: int
    events_per_trace: int

    def taken_by(self, trace: Waiting) -> float:
        return max(min(trace.until - trace.cursor, self.events_per_trace), self.events / self.traces)


def read(with_model: bool) -> tuple[list[Waiting], bool]:
    """The traces near either end of the line that no worker has, and whether there may be more between them."""
    if with_model and not sql.run(_WANTS_MODEL):  # Which is usual, and far cheaper to ask.
        return [], False
    rows = sql.run_together(_READ, {"with_model": with_model, "window": WINDOW})
    return [Waiting(*row[:-1]) for row in rows], sum(row[-1] for row in rows) >= 2 * WINDOW


def next_round(line: Sequence[Waiting], size: Size, with_model: bool) -> list[Waiting]:
    """At least one trace, and all of one project."""
    project_pk = _in_turn(dict.fromkeys(trace.project_pk for trace in line), with_model)[0]
    room: float = size.events
    room_for_ended = room if all(trace.has_ended for trace in line) else ENDED_SHARE * room
    seated: list[Waiting] = []
    for trace in _dealt([trace for trace in line if trace.project_pk == project_pk], (with_model, project_pk)):
        taken = min(size.taken_by(trace), room_for_ended if trace.has_ended else size.events)
        if 0 < taken <= room:
            room -= taken
            room_for_ended -= taken * trace.has_ended
            seated.append(trace)
    return seated


def _dealt(traces: Iterable[Waiting], scope: Hashable) -> Iterator[Waiting]:
    """Each trace once, taken in turn from the two ends of each queue."""
    queues = defaultdict(list)
    for trace in traces:
        queues[trace.has_ended, trace.key_pk].append(trace)
    ends = {}
    for name, queue in sorted(queues.items()):
        ends[*name, "longest waiting"] = sorted(queue, key=attrgetter("place"))
        ends[*name, "newest"] = sorted(queue, key=attrgetter("arrived_at"))[::-1]
    deals = itertools.zip_longest(*(ends[name] for name in _in_turn(ends, scope)))
    return iter(dict.fromkeys(trace for deal in deals for trace in deal if trace))


def _in_turn(names: Iterable[_Name], scope: Hashable) -> list[_Name]:
    """Round robin: first the one that has not been first for the longest."""
    ordered = sorted(names, key=lambda name: _last_led.get((scope, name), 0))
    _last_led[scope, ordered[0]] = next(_turns)
    return ordered
