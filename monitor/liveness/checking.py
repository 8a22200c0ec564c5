"""Finds the running traces that are stuck without looping: hung, kept waiting, lost or abandoned.

Only the passing of time is noticed here. What an event ends (a wait, a finding about it, being lost or abandoned)
is ended by ingest, with that event.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import msgspec
from django.db import connection, transaction

from monitor import notices
from monitor.incidents import grouping
from monitor.liveness.listening import Clock
from monitor.liveness.overdue import finding_for
from monitor.models import Finding, Trace, Workflow
from monitor.models.trace import Wait
from monitor.models.workflow import Patience

_TRACES_PER_TRANSACTION = 250  # Ingest may wait for these rows.

# A held poll is noted only every few seconds, so the one that covered a trace may be dated before its first event.
_HEARTBEAT = """greatest(
    (SELECT at FROM monitor_heartbeat WHERE trace_id = t.id),
    (SELECT max(polled_at) FROM monitor_client
        WHERE id = ANY(t.client_ids) AND polled_at > t.first_event_at - interval '10 seconds')
)"""
_READ = f"""
    SELECT t.id, t.trace_id, t.parent_trace_id, t.workflow, t.framework, t.events, t.last_event_at,
        t.status, t.waits, t.lost_since, now() AS now, {_HEARTBEAT} AS heartbeat, commands.*, children.*
    FROM monitor_trace t, LATERAL (
        SELECT max(requested_at) FILTER (WHERE action = 'resume') AS resumed_at,
            count(*) FILTER (WHERE action = 'pause' AND lifted_by_id IS NULL AND delivered_at IS NOT NULL) > 0
            AND count(*) FILTER (WHERE action = 'halt') = 0 AS is_paused
        FROM monitor_command WHERE trace_id = t.id
    ) commands, LATERAL (
        SELECT count(*) FILTER (WHERE status = 'running') > 0 AS has_running_child, max(last_event_at) AS child_event_at
        FROM monitor_trace WHERE parent_trace_id = t.trace_id AND NOT parent_trace_id = ''
    ) children
    WHERE t.status = 'running'
"""
_READ_QUIET = f"""{_READ}
    AND (t.lost_since IS NOT NULL OR least(t.last_event_at, (t.waits -> 0 ->> 'since')::timestamptz) < now() - %s)
"""
# A row that ingest holds is passed over. It is getting an event, and the next check sees it again.
_READ_LOCKED = f"{_READ} AND t.id = ANY(%s) FOR NO KEY UPDATE OF t SKIP LOCKED"
_WRITE = """
    UPDATE monitor_trace t SET status = new.status, waits = new.waits, lost_since = new.lost_since
    FROM json_to_recordset(%s::json) AS new(id bigint, status text, waits jsonb, lost_since timestamptz)
    WHERE t.id = new.id AND t.id = ANY(%s)
"""


class _Run(msgspec.Struct):
    """A running trace and its signs of life."""

    id: int
    trace_id: str
    parent_trace_id: str
    workflow: str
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


def check() -> None:
    """Bring every running trace up to date with the clock. Any number of workers may run this at once."""
    clock = Clock()
    workflows = Workflow.by_name()
    shortest = min(*Patience(), *(min(workflow.patience) for workflow in workflows.values()))
    quiet = _read(_READ_QUIET, shortest)
    own_ancestors = _own_ancestors(quiet)

    def judge(run: _Run) -> _Run:
        if run.trace_id in own_ancestors:  # Or they would keep each other alive for ever.
            run.has_running_child = False
        return _judge(run, workflows[run.workflow].patience, clock)

    due = [run.id for run in quiet if judge(run) != run]
    for start in range(0, len(due), _TRACES_PER_TRANSACTION):
        pks = due[start : start + _TRACES_PER_TRANSACTION]
        with transaction.atomic(), connection.cursor() as db:
            before = _read(_READ_LOCKED, pks)  # An event or a poll may have come since the first look.
            after = [judge(run) for run in before]
            db.execute(_WRITE, [msgspec.json.encode(after).decode(), pks])
            findings = [
                finding
                for old, new in zip(before, after, strict=True)
                for finding in _new_findings(old, new, workflows[new.workflow].patience)
            ]
            grouping.store(findings)
        notices.tell_pages(pks, urgent=True)


def last_heartbeat(trace: Trace) -> datetime | None:
    """When a poll last covered this trace, if one ever did."""
    with connection.cursor() as db:
        db.execute(f"SELECT {_HEARTBEAT} FROM monitor_trace t WHERE id = %s", [trace.pk])
        return next((at for (at,) in db), None)


def _read(query: str, parameter: Any) -> list[_Run]:
    with transaction.atomic(savepoint=False), connection.cursor() as db:
        db.execute("SET LOCAL jit = off")  # For a large fleet Postgres would compile this query at every check.
        db.execute(f"SELECT coalesce(json_agg(run), '[]')::text FROM ({query}) run", [parameter])
        return msgspec.json.decode(db.fetchone()[0], type=list[_Run])


def _judge(run: _Run, patience: Patience, clock: Clock) -> _Run:
    lost_since = _lost_since(run, patience.heartbeat, clock)
    is_held = run.is_paused and not lost_since
    waits = run.waits
    if not lost_since and not is_held:
        waits = [msgspec.structs.replace(wait, overdue=_is_overdue(wait, run, patience, clock)) for wait in waits]
    # A process that lives on may have forgotten a trace, so its polls keep alive only one that waits for something.
    heartbeat = run.heartbeat if run.waits or run.is_paused else None
    silent_since = _latest(run.last_event_at, heartbeat, run.resumed_at, run.child_event_at)
    is_abandoned = not is_held and not run.has_running_child and clock.has_run(patience.silence, silent_since)
    status = "abandoned" if is_abandoned else run.status
    return msgspec.structs.replace(run, status=status, waits=waits, lost_since=lost_since)


def _lost_since(run: _Run, limit: timedelta, clock: Clock) -> datetime | None:
    if run.heartbeat is None:
        return None
    heard_at = _latest(run.heartbeat, run.last_event_at)
    was_lost = run.lost_since == heard_at and run.now - heard_at > limit  # An outage brings no process back.
    return heard_at if was_lost or clock.has_run(limit, heard_at) else None


def _is_overdue(wait: Wait, run: _Run, patience: Patience, clock: Clock) -> bool:
    if wait.overdue:
        return True
    since = _latest(wait.since, wait.answered_at, run.resumed_at)
    if wait.on == "tool":  # It may be what runs a child trace, or what asks a person.
        if run.has_running_child or any(wait.may_have_asked(other) for other in run.waits):
            return False
        since = _latest(since, run.child_event_at)
    return clock.has_run(patience.for_wait(wait.on), since)


def _new_findings(old: _Run, new: _Run, patience: Patience) -> Iterator[Finding]:
    for was, wait in zip(old.waits, new.waits, strict=True):
        if wait.overdue and not was.overdue:
            yield finding_for(wait, patience.for_wait(wait.on), new.id, new.framework, index=new.events - 1)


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
