"""Finds the running traces that are stuck without looping: hung, kept waiting, lost or abandoned.

Only the passing of time is noticed here. What an event ends (a wait, a finding about it, being lost or abandoned)
is ended by ingest, with that event.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec

from monitor.core import sql, statuses
from monitor.liveness.clock import Clock
from monitor.liveness.overdue import finding_for
from monitor.models import Finding, Project, Trace, tree
from monitor.models.predicates import HALT, PAUSE_IN_FORCE, RUNNING, held_sql
from monitor.models.trace import Liveness, Wait
from monitor.models.workflow import Timeouts

_TRACES_PER_TRANSACTION = 250  # Ingest may wait for these rows.

# A held poll is noted only every few seconds, so the one that covered a trace may be dated before its first event.
HEARTBEAT = """greatest(
    (SELECT at FROM monitor_heartbeat WHERE trace_id = t.id),
    (SELECT max(polled_at) FROM monitor_client
        WHERE id = ANY(t.client_ids) AND project_id = t.project_id
        AND polled_at > t.first_event_at - interval '10 seconds')
)"""
_READ = f"""
    SELECT t.id, t.trace_id, t.parent_trace_id, t.workflow, t.environment, t.framework, t.events, t.last_event_at,
        t.status, t.waits, t.lost_since, now() AS now, {HEARTBEAT} AS heartbeat, commands.*, children.*
    FROM monitor_trace t, LATERAL (
        SELECT max(requested_at) FILTER (WHERE action = 'resume') AS resumed_at,
            count(*) FILTER (WHERE {PAUSE_IN_FORCE.sql()} AND {held_sql("c", "t")}) > 0
            AND count(*) FILTER (WHERE {HALT.sql()}) = 0 AS is_paused
        FROM monitor_command c WHERE trace_id = t.id
    ) commands, LATERAL (
        SELECT count(*) FILTER (WHERE {RUNNING.sql()}) > 0 AS has_running_child, max(last_event_at) AS child_event_at
        FROM monitor_trace child WHERE {tree.is_child("child", "t")}
    ) children
    WHERE t.project_id = %s AND {RUNNING.sql("t")}
"""
_READ_QUIET = f"""{_READ}
    AND (t.lost_since IS NOT NULL OR least(t.last_event_at, (t.waits -> 0 ->> 'since')::timestamptz) < now() - %s)
"""
# A row that ingest holds is passed over. It is getting an event, and the next check sees it again.
_READ_LOCKED = f"{_READ} AND t.id = ANY(%s) FOR NO KEY UPDATE OF t SKIP LOCKED"


class _Run(msgspec.Struct):
    """A running trace and its signs of life."""

    id: int
    trace_id: str
    parent_trace_id: str
    workflow: str
    environment: str
    framework: str
    events: int
    last_event_at: datetime
    status: str
    waits: list[Wait]
    lost_since: datetime | None
    now: datetime
    heartbeat: datetime | None  # None if nothing has ever polled for it.
    resumed_at: datetime | None
    is_paused: bool
    has_running_child: bool
    child_event_at: datetime | None


class Check:
    """One look at a project's running traces. Any number of workers may take one at once."""

    def __init__(self, project: Project) -> None:
        self._project, self._clock, self._workflows = project, Clock(), project.workflows()
        shortest = min(*Timeouts(), *(min(workflow.timeouts) for workflow in self._workflows.values()))
        self._quiet = _read(_READ_QUIET, project, shortest)
        self._own_ancestors = _own_ancestors(self._quiet)

    def due(self, environment: str | None = None) -> list[list[int]]:
        """The keys of the traces that the clock has changed, as many at a time as one transaction should take."""
        pks = [run.id for run in self._quiet if environment in (None, run.environment) and self._judge(run) != run]
        return [pks[start : start + _TRACES_PER_TRANSACTION] for start in range(0, len(pks), _TRACES_PER_TRANSACTION)]

    def lock_and_judge(self, pks: list[int]) -> tuple[list[Liveness], list[Finding]]:
        """What to store of them, in the caller's transaction. An event or a poll may have come since the first look."""
        before = _read(_READ_LOCKED, self._project, pks)
        after = [self._judge(run) for run in before]
        findings = [
            finding
            for old, new in zip(before, after, strict=True)
            for finding in _new_findings(old, new, self._workflows[new.workflow].timeouts)
        ]
        return [Liveness(run.id, run.status, run.waits, run.lost_since) for run in after], findings

    def _judge(self, run: _Run) -> _Run:
        if run.trace_id in self._own_ancestors:  # Or they would keep each other alive for ever.
            run.has_running_child = False
        return _judge(run, self._workflows[run.workflow].timeouts, self._clock)


def last_heartbeat(trace: Trace) -> datetime | None:
    """When a poll last covered this trace, if one ever did."""
    return next((at for (at,) in sql.run(f"SELECT {HEARTBEAT} FROM monitor_trace t WHERE id = %s", [trace.pk])), None)


def _read(query: str, project: Project, parameter: Any) -> list[_Run]:
    [(runs,)] = sql.run(f"SELECT coalesce(json_agg(run), '[]')::text FROM ({query}) run", [project.pk, parameter])
    return msgspec.json.decode(runs, type=list[_Run])


def _judge(run: _Run, timeouts: Timeouts, clock: Clock) -> _Run:
    lost_since = _lost_since(run, timeouts.heartbeat, clock)
    is_held = run.is_paused and not lost_since
    waits = run.waits
    if not lost_since and not is_held:
        waits = [msgspec.structs.replace(wait, overdue=_is_overdue(wait, run, timeouts, clock)) for wait in waits]
    # A process that lives on may have forgotten a trace, so its polls keep alive only one that waits for something.
    heartbeat = run.heartbeat if run.waits or run.is_paused else None
    silent_since = _latest(run.last_event_at, heartbeat, run.resumed_at, run.child_event_at)
    is_abandoned = not is_held and not run.has_running_child and clock.has_run(timeouts.silence, silent_since)
    status = statuses.ABANDONED if is_abandoned else run.status
    return msgspec.structs.replace(run, status=status, waits=waits, lost_since=lost_since)


def _lost_since(run: _Run, limit: timedelta, clock: Clock) -> datetime | None:
    if run.heartbeat is None:
        return None
    heard_at = _latest(run.heartbeat, run.last_event_at)
    was_lost = run.lost_since == heard_at and run.now - heard_at > limit  # An outage brings no process back.
    return heard_at if was_lost or clock.has_run(limit, heard_at) else None


def _is_overdue(wait: Wait, run: _Run, timeouts: Timeouts, clock: Clock) -> bool:
    if wait.overdue:
        return True
    since = _latest(wait.since, wait.answered_at, run.resumed_at)
    if wait.on == "tool":  # It may be what runs a child trace, or what asks a person.
        if run.has_running_child or any(wait.may_have_asked(other) for other in run.waits):
            return False
        since = _latest(since, run.child_event_at)
    return clock.has_run(timeouts.for_wait(wait.on), since)


def _new_findings(old: _Run, new: _Run, timeouts: Timeouts) -> Iterator[Finding]:
    for was, wait in zip(old.waits, new.waits, strict=True):
        if wait.overdue and not was.overdue:
            yield finding_for(wait, timeouts.for_wait(wait.on), new.id, new.framework, index=new.events - 1)


def _own_ancestors(runs: list[_Run]) -> set[str]:
    parents = {run.trace_id: run.parent_trace_id for run in runs}
    found: set[str] = set()
    while parents:
        trace_id, path = next(iter(parents)), []
        while trace_id in parents:
            path.append(trace_id)
            trace_id = parents.pop(trace_id)
        if trace_id in path:
            found.update(path[path.index(trace_id) :])
    return found


def _latest(moment: datetime, *others: datetime | None) -> datetime:
    return max([moment, *filter(None, others)])
