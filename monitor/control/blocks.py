"""Refusing the new traces of a workflow for a while, so that a supervisor cannot restart what was halted."""

from collections.abc import Sequence
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from monitor import audit, durations
from monitor.control import commanding
from monitor.db import Connection
from monitor.events import clean_text
from monitor.models import Block, Trace

PAGE = "/blocks/"
_SAME_TIME = timedelta(minutes=1)  # Two operators who block at once do not click in the same instant.
_NO_TRACE = [0]  # A notice names traces, and a block has none yet.

# A trace is spared if it, or an ancestor, was running when the block began. UNION ends a walk that goes round.
_BLOCKED = """
    SELECT DISTINCT ON (t.id) t.id AS trace, b.id AS block
    FROM monitor_block b JOIN monitor_trace t
        ON t.workflow = b.workflow AND t.environment = b.environment AND b.version IN ('', t.version)
    WHERE b.lifted_at IS NULL AND b.until > now() AND t.id = ANY(%b::bigint[]) AND t.first_event_at >= b.created_at
    AND NOT EXISTS (
        WITH RECURSIVE line(parent, first_event_at, ended_at) AS (
            SELECT t.parent_trace_id, t.first_event_at, t.ended_at
            UNION
            SELECT p.parent_trace_id, p.first_event_at, p.ended_at
            FROM line JOIN monitor_trace p ON p.trace_id = line.parent
        )
        SELECT FROM line WHERE first_event_at < b.created_at AND (ended_at IS NULL OR ended_at > b.created_at)
    )
    ORDER BY t.id, b.id
"""


def wrong_environment(workflow: str, environment: str) -> str | None:
    """Why a block would miss a workflow that is known only in other environments. It would look like protection."""
    seen = Trace.objects.filter(workflow=clean_text(workflow))
    if seen.filter(environment=clean_text(environment)).exists() or not (other := seen.order_by("-pk").first()):
        return None
    runs_in = f"in “{other.environment}”" if other.environment else "with no environment"
    return f"No trace of “{other.workflow}” has been seen in that environment. Its latest ran {runs_in}."


@transaction.atomic
def block(workflow: str, version: str, environment: str, span: timedelta, actor: str, reason: str = "") -> Block:
    """Block every version if `version` is empty. A block in force stays, unless this one lasts longer."""
    commanding.lock()
    target = {"workflow": clean_text(workflow), "version": clean_text(version), "environment": clean_text(environment)}
    now, reason = timezone.now(), clean_text(reason).strip()
    same = Block.objects.in_force().filter(**target)
    if lasting := same.filter(until__gt=now + span - min(_SAME_TIME, span / 2)).first():
        return lasting
    same.update(until=now)  # Agents notice only a new id, so a longer block takes the place of the old one.
    made = Block.objects.create(**target, until=now + span, actor=actor, reason=reason)
    audit.record(actor, "blocked", f"{made} for {durations.write(span)}", reason, PAGE)
    commanding.announce(_NO_TRACE)
    return made


@transaction.atomic
def lift(lifted: Block, actor: str, reason: str = "") -> bool:
    """Let new traces start again. Those already refused stay halted."""
    commanding.lock()
    if not Block.objects.in_force().filter(pk=lifted.pk).update(lifted_at=timezone.now(), lifted_by=actor):
        return False
    audit.record(actor, "lifted the block on", str(lifted), reason, PAGE)
    commanding.announce(_NO_TRACE)
    return True


async def enforce(db: Connection, trace_pks: Sequence[int]) -> None:
    """Halt those of these traces that are blocked. Call it in the transaction that says what they are."""
    if rows := await (await db.execute(_BLOCKED, [trace_pks])).fetchall():
        await commanding.refuse(db, {row["trace"]: row["block"] for row in rows})
