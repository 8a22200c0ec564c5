"""Gives a busy project's events partitions by their time of arrival, and drops each once all of it has expired.

That spares Postgres deleting each row, and gives the space back. The few events that must stay are first moved out.
`expiry` waits for the drop, and then clears what was copied from them. It also takes whatever no drop does.
"""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.db import OperationalError, transaction
from django.utils import timezone
from psycopg.errors import DeadlockDetected, LockNotAvailable

from monitor.core import locks, sql
from monitor.core.choices import InForce
from monitor.core.locks import Lock
from monitor.ingest import partitions
from monitor.models import EventPartition, Project
from monitor.retention import verdicts

PER_PERIOD = 30  # More would expire events more exactly, but every look-up of a trace's events visits each.
BUSY_EVENTS = 36_000  # In the last full hour.
PATIENCE = timedelta(hours=1)  # For a drop that is due. Then its rows are deleted one by one after all.
TRACES_PER_BATCH = 2_000
EVENTS_PER_MOVE = 10_000
SECONDS_PER_TURN = 10.0

_AHEAD = timedelta(minutes=5)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Settings = Mapping[Project, InForce]

_BUSY = """
    SELECT project_id FROM monitor_rollup JOIN monitor_tracehour USING (workflow, environment, hour, project_id)
    WHERE hour = %s AND project_id = ANY(%s) GROUP BY project_id HAVING sum(events) >= %s
"""
# A trace's events stay if its findings keep them, if some are still to be analysed, or if a drop would leave a gap.
_TRACES = """
    SELECT here.trace_id, stop, coalesce((SELECT cursor < stop FROM monitor_analysis WHERE trace_id = t.id), false)
        OR t.project_id = ANY(%(sparing)s::bigint[]) AND EXISTS (SELECT FROM monitor_finding WHERE trace_id = t.id)
        OR stored < stop AND EXISTS (
            SELECT FROM monitor_eventrow WHERE trace_id = t.id AND position < stop AND part <> %(part)s
        )
    FROM (
        SELECT trace_id, max(position) + 1 AS stop, count(*) AS stored FROM monitor_eventrow
        WHERE part = %(part)s AND trace_id > %(after)s GROUP BY trace_id ORDER BY trace_id LIMIT %(most)s
    ) here LEFT JOIN monitor_trace t ON t.id = here.trace_id ORDER BY here.trace_id
"""


def open_next(settings: Settings) -> None:
    """A little before it is needed. The stretches are counted from 1970, so those of 30 days are the days of UTC."""
    now = timezone.now()
    soon, last_hour = now + _AHEAD, now.replace(minute=0, second=0, microsecond=0) - timedelta(hours=1)
    served = {pk for one in EventPartition.objects.filter(until__gt=soon) for pk in one.project_pks}
    lacking = {pk: period for pk, period in _periods(settings).items() if period and pk not in served}
    for (project_pk,) in sql.run(_BUSY, [last_hour, list(lacking), BUSY_EVENTS]) if lacking else []:
        length = lacking[project_pk] / PER_PERIOD
        since = soon - (soon - _EPOCH) % length
        with _unless_locked():
            partitions.admit(project_pk, since, since + length)


def due(settings: Settings) -> list[EventPartition]:
    """First the one whose drop has begun, since Postgres detaches one at a time."""
    now = timezone.now()
    found = [partition for partition, period in _kept_for(settings) if partition.until + period <= now]
    return sorted(found, key=lambda partition: bool(partition.project_pks))


def awaited(settings: Settings) -> dict[int, datetime]:
    """By project, the time of arrival from which its events are left for a drop."""
    now, periods, since = timezone.now(), _periods(settings), dict[int, datetime]()
    for partition, period in _kept_for(settings):
        is_short = partition.until - partition.since <= period / PER_PERIOD  # Not if the period has been cut since.
        if is_short and now < partition.until + period + PATIENCE:
            for pk in partition.project_pks:
                if periods.get(pk) == period:
                    since.setdefault(pk, partition.since)
    return since


def drop_due(settings: Settings) -> None:
    """Work for one turn. It may end or die anywhere."""
    deadline = time.monotonic() + SECONDS_PER_TURN
    sparing = [project.pk for project, one in settings.items() if one.spares_findings]
    doomed = due(settings)
    partitions.forget_sifting(but=doomed)  # One whose period has grown may have more to keep when it is due again.
    with _unless_locked():
        for partition in doomed:
            for _ in _sift(partition, sparing) if partition.project_pks else ():
                if time.monotonic() > deadline:
                    return
            partitions.drop(partition)


def _periods(settings: Settings) -> dict[int, timedelta | None]:
    return {project.pk: in_force.kept_for for project, in_force in settings.items()}


def _kept_for(settings: Settings) -> Iterator[tuple[EventPartition, timedelta]]:
    """Oldest first, each with the longest period that one of its projects has today. Not those kept for ever."""
    periods = _periods(settings)
    for partition in EventPartition.objects.order_by("since"):
        its_own = [periods.get(pk) for pk in partition.project_pks]
        if all(its_own):
            yield partition, max(filter(None, its_own), default=timedelta())


def _sift(partition: EventPartition, sparing: list[int]) -> Iterator[None]:
    """Move out the events that must stay. Yields after each step."""
    asked = {"part": partition.pk, "sparing": sparing, "most": TRACES_PER_BATCH}
    while True:
        with transaction.atomic(), sql.by_key():
            traces = sql.run(_TRACES, asked | {"after": partition.sifted_to})
            verdicts.date({pk: stop for pk, stop, stays in traces if not stays})
        if not traces:
            return
        while _move_some(partition, [pk for pk, _, stays in traces if stays]):
            yield
        partitions.note_sifted(partition, traces[-1][0])
        yield


@transaction.atomic
def _move_some(partition: EventPartition, trace_pks: list[int]) -> bool:
    """Returns whether more may be left."""
    locks.take(Lock.EXPIRY)  # An erasure's DELETE would fail on a row that has moved.
    with sql.by_key():
        return partitions.move_out(partition, trace_pks, EVENTS_PER_MOVE) == EVENTS_PER_MOVE


@contextmanager
def _unless_locked() -> Iterator[None]:
    """The next turn tries again."""
    try:
        yield
    except OperationalError as error:
        if not isinstance(error.__cause__, LockNotAvailable | DeadlockDetected):
            raise
