"""Recording commands, and their proof. Needs only Postgres, so the kill button works with the broker down.

Nothing is recorded for a trace that is not `haltable`: it would look as if it were being stopped.
"""

from collections.abc import Sequence

from django.db import connection, transaction

from monitor import notices
from monitor.db import Connection
from monitor.events import clean_text
from monitor.models import Command, Trace

CHANNEL = "loopwatch_commands"

# Held while a command is recorded or a trace gets its parent. Without it a child could arrive during its
# parent's halt, and neither transaction would see the other.
_LOCK = "SELECT pg_advisory_xact_lock(hashtext('loopwatch.commands'))"

# Passes a halt from the parents of these traces, or from themselves, down to every descendant.
# UNION drops rows already found, which also ends the walk where a trace is its own ancestor.
_SPREAD = f"""
    WITH RECURSIVE reached AS (
        SELECT t.id, t.trace_id, c.id AS halt
        FROM monitor_trace t
        JOIN monitor_trace source ON source.trace_id IN (t.trace_id, t.parent_trace_id)
        JOIN monitor_command c ON c.trace_id = source.id AND c.action = 'halt'
        WHERE t.id = ANY(%s::bigint[])
        UNION
        SELECT child.id, child.trace_id, reached.halt
        FROM reached JOIN monitor_trace child
        ON child.parent_trace_id = reached.trace_id AND NOT child.parent_trace_id = ''
    ), passed_on AS (
        INSERT INTO monitor_command (trace_id, action, text, actor, inherited)
        SELECT reached.id, 'halt', c.text, c.actor, true FROM reached JOIN monitor_command c ON c.id = reached.halt
        WHERE NOT EXISTS (SELECT FROM monitor_command WHERE trace_id = reached.id AND action = 'halt')
        ON CONFLICT DO NOTHING RETURNING id
    )
    SELECT pg_notify('{CHANNEL}', '') FROM passed_on LIMIT 1
"""
_CONFIRM_STOPPED = """
    UPDATE monitor_command SET stopped_at = clock_timestamp(), delivered_at = coalesce(delivered_at, clock_timestamp())
    WHERE id IN (
        SELECT id FROM monitor_command WHERE trace_id = ANY(%s::bigint[]) AND action = 'halt' AND stopped_at IS NULL
        ORDER BY id FOR NO KEY UPDATE
    )
"""


def halt(trace: Trace, actor: str, reason: str = "") -> None:
    """Stop a trace and all its descendants, for good. Halting again changes nothing."""
    with transaction.atomic():
        _lock()
        if trace.haltable and not _in_force(trace, Command.Action.HALT):
            _record(trace, Command.Action.HALT, actor, reason)
            with connection.cursor() as cursor:
                cursor.execute(_SPREAD, [[trace.pk]])


def pause(trace: Trace, actor: str, reason: str = "") -> None:
    """Hold a running trace at its next checkpoint."""
    with transaction.atomic():
        _lock()
        if trace.haltable and trace.is_open and not _in_force(trace, Command.Action.HALT, Command.Action.PAUSE):
            _record(trace, Command.Action.PAUSE, actor, reason)


def resume(trace: Trace, actor: str, reason: str = "") -> None:
    with transaction.atomic():
        _lock()
        if (paused := _in_force(trace, Command.Action.PAUSE)) and not _in_force(trace, Command.Action.HALT):
            paused.lifted_by = _record(trace, Command.Action.RESUME, actor, reason)
            paused.save(update_fields=["lifted_by"])


def steer(trace: Trace, actor: str, text: str) -> None:
    """Send guidance for the trace's next model call."""
    if trace.haltable:
        with transaction.atomic():
            _record(trace, Command.Action.STEER, actor, text)


async def inherit_halts(db: Connection, trace_pks: Sequence[int]) -> None:
    """Halt those of these traces whose parent is halted. Call it in the transaction that gave them the parent."""
    await db.execute(_LOCK)
    await db.execute(_SPREAD, [trace_pks])


async def confirm_stopped(db: Connection, trace_pks: Sequence[int]) -> None:
    await db.execute(_CONFIRM_STOPPED, [trace_pks])


def _lock() -> None:
    with connection.cursor() as cursor:
        cursor.execute(_LOCK)


def _in_force(trace: Trace, *actions: str) -> Command | None:
    return Command.objects.filter(trace=trace, action__in=actions, lifted_by=None).first()


def _record(trace: Trace, action: str, actor: str, text: str) -> Command:
    command = Command.objects.create(trace=trace, action=action, actor=actor, text=clean_text(text).strip())
    with connection.cursor() as cursor:
        cursor.execute(f"NOTIFY {CHANNEL}")
    transaction.on_commit(lambda: notices.tell_pages([trace.pk], urgent=True))
    return command
