"""Removes the events that arrived before their project's retention period, and the text that was copied from them.

A trace loses its events from the first on, so those that are stored always run without a gap up to its newest.
Nothing here waits for a lock that ingest holds.
"""

import time
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from monitor.analysis import cleanup
from monitor.core import locks, sql
from monitor.core.choices import InForce
from monitor.core.locks import Lock
from monitor.ingest import links, traces
from monitor.judge import questions
from monitor.models import Expiry, Finding, Project
from monitor.retention import partitions, pruning, verdicts
from monitor.rules import ledgers
from monitor.sessions import watch as sessions

TRACES_PER_BATCH = 200
EVENTS_PER_BATCH = 10_000
SECONDS_PER_TURN = 15.0  # Of the 30 between two turns.

_RETRY = timedelta(minutes=1)

# An event that is still to be analysed stays, or an outage of the workers would hide a loop for good.
_PLAN = """
    SELECT t.id, due.start, coalesce(e.young, e.after, CASE WHEN cursor >= events THEN events END, due.start), cursor
    FROM unnest(%(traces)s::bigint[], %(starts)s::bigint[]) AS due(id, start) JOIN monitor_trace t USING (id),
    coalesce((SELECT cursor FROM monitor_analysis WHERE trace_id = t.id), t.events) AS cursor, LATERAL (
        SELECT min(position) FILTER (WHERE received_at >= %(cutoff)s) AS young, max(position) + 1 AS after FROM (
            SELECT position, received_at FROM monitor_event
            WHERE trace_id = t.id AND position >= due.start AND position < cursor ORDER BY position LIMIT %(share)s
        ) oldest
    ) e
"""
_EMPTIED = """
    SELECT t.id FROM unnest(%s::bigint[], %s::bigint[]) AS cut(id, stop) JOIN monitor_trace t USING (id)
    WHERE t.events <= cut.stop FOR NO KEY UPDATE OF t SKIP LOCKED
"""


class _Cut(NamedTuple):
    """The positions that one batch takes from one trace."""

    trace_pk: int
    start: int
    stop: int
    cursor: int


class _Queue(NamedTuple):
    """A project's traces that are kept for one period. All begin in the queue without a finding."""

    project: Project
    had_finding: bool
    cutoff: datetime
    spares_findings: bool = False  # A trace that had one moves to the other queue.

    @property
    def due(self) -> QuerySet[Expiry]:
        return due(self.project, self.cutoff, self.had_finding)


def is_due() -> bool:
    settings = _settings()
    return bool(partitions.due(settings)) or any(queue.due.exists() for queue in _queues(settings))


def expire() -> None:
    """Work for one turn, a batch of each project at a time, so that none waits for another's. Run one at a time."""
    pruning.prune_logins()
    settings = _settings()
    periods = {project: in_force.kept_for for project, in_force in settings.items()}
    ledgers.expire(periods)
    cutoffs = {project: timezone.now() - period for project, period in periods.items() if period}
    for project, cutoff in cutoffs.items():
        cleanup.forget_failures(project, cutoff)
        links.prune(project.pk, cutoff)
    behind, deadline = _queues(settings), time.monotonic() + SECONDS_PER_TURN
    while behind := [queue for queue in behind if _expire_some(queue)]:
        if time.monotonic() > deadline:
            return
    if cutoffs:
        pruning.prune_clients({project.pk: cutoff for project, cutoff in cutoffs.items()})


def tend_partitions() -> None:
    settings = _settings()
    partitions.drop_due(settings)
    partitions.open_next(settings)


def _settings() -> dict[Project, InForce]:
    return {project: project.settings() for project in Project.objects.all()}


def _queues(settings: dict[Project, InForce]) -> list[_Queue]:
    """Without those whose events are kept for ever."""
    now, queues, awaited = timezone.now(), [], partitions.awaited(settings)
    for project, in_force in settings.items():
        usual, longer = in_force.kept_for, in_force.kept_with_finding_for
        if usual:
            cutoff = min(now - usual, awaited.get(project.pk, now))
            queues.append(_Queue(project, False, cutoff, in_force.spares_findings))
        if longer:
            queues.append(_Queue(project, True, now - longer))
    return queues


def due(project: Project, cutoff: datetime, had_finding: bool = False) -> QuerySet[Expiry]:
    return Expiry.objects.filter(project=project, had_finding=had_finding, at__lt=cutoff)


def has_finding_before(project: Project, cutoff: datetime) -> bool:
    """Whether a trace that had a finding has events from before then."""
    found = Exists(Finding.objects.filter(trace=OuterRef("trace_pk")))
    return due(project, cutoff, True).exists() or due(project, cutoff).filter(found).exists()


def _expire_some(queue: _Queue) -> bool:
    """Returns whether anything was due."""
    if batch := list(queue.due.order_by("at")[:TRACES_PER_BATCH]):
        _expire(queue, batch)
    return bool(batch)


def _expire(queue: _Queue, batch: list[Expiry]) -> None:
    cuts = _plan(batch, queue.cutoff)
    if queue.spares_findings:  # After the plan, so that every event in it has had its finding stored.
        found = Finding.objects.filter(trace__in=[cut.trace_pk for cut in cuts]).order_by()
        spared = set(found.values_list("trace", flat=True).distinct())
        Expiry.objects.filter(pk__in=[row.pk for row in batch if row.trace_pk in spared]).update(had_finding=True)
        batch = [row for row in batch if row.trace_pk not in spared]
        cuts = [cut for cut in cuts if cut.trace_pk not in spared]
    with transaction.atomic():
        locks.take(Lock.EXPIRY)
        oldest = traces.remove_events([(cut.trace_pk, cut.start, cut.stop) for cut in cuts])
        with sql.by_key():
            done = _clear([cut for cut in cuts if not oldest[cut.trace_pk]])
            busy = cleanup.forget_before({cut.trace_pk: cut.stop for cut in cuts})
        Expiry.objects.filter(pk__in=[row.pk for row in batch]).delete()
        Expiry.objects.bulk_create(
            _next_look(queue, cut, None if cut.trace_pk in busy else oldest[cut.trace_pk])
            for cut in cuts
            if cut.trace_pk not in done
        )


@transaction.atomic
def _plan(batch: list[Expiry], cutoff: datetime) -> list[_Cut]:
    starts = {row.trace_pk: row.position for row in batch}
    share = max(EVENTS_PER_BATCH // len(starts), 1)
    asked = {"traces": list(starts), "starts": list(starts.values()), "cutoff": cutoff, "share": share}
    with sql.by_key():
        cuts = [_Cut(*row) for row in sql.run(_PLAN, asked)]
        verdicts.date({cut.trace_pk: cut.stop for cut in cuts})
    return cuts


def _clear(cuts: list[_Cut]) -> set[int]:
    """Empty the caches of traces that have no event left. Returns them, without those that somebody is writing to."""
    emptied = sql.run(_EMPTIED, [[cut.trace_pk for cut in cuts], [cut.stop for cut in cuts]])
    pks = cleanup.clear({pk for (pk,) in emptied})
    traces.clear(pks)
    questions.forget(pks)
    sessions.clear(pks)
    return pks


def _next_look(queue: _Queue, cut: _Cut, oldest: datetime | None) -> Expiry:
    """A trace that is held up goes to the back, so that it keeps no other waiting."""
    cutoff = queue.cutoff
    at = oldest if oldest and (oldest >= cutoff or cut.start < cut.stop < cut.cursor) else cutoff + _RETRY
    return Expiry(project=queue.project, had_finding=queue.had_finding, trace_pk=cut.trace_pk, at=at, position=cut.stop)
