"""How a worker takes the traces of a round, and what becomes of one whose turns never finish.

A claim is committed before the work begins, and counts a strike that only a finished turn takes back. So an event that
kills or hangs its worker leaves a mark all the same, and the strikes narrow it down.
"""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from django.db import DatabaseError, connection

from monitor.analysis import line
from monitor.core import locks, sql
from monitor.core.db import Connection
from monitor.core.locks import Lock


class Strikes(IntEnum):
    """How a trace is analysed after this many unfinished turns in a row."""

    NONE = 0
    ALONE = 1  # In a round of its own, since any trace of the last may have been the cause.
    STEP = 2  # One event a turn.
    STEP_AGAIN = 3  # A worker may die for other reasons.
    PASS_OVER = 4  # The next event is set aside unread. If even that fails, it was not the cause: back to `STEP`.


class Claim(NamedTuple):
    pk: int
    until: int  # The events before this position are committed.
    strikes: int  # Before this claim's.
    project_pk: int


# Sent as one transaction, so that no client can stall while it holds the lock. A crash of Postgres may lose the strike.
# The lease covers the moment until the round locks the rows. A trace that another worker has taken since the line was
# read is left out.
_CLAIM = f"""
    {locks.statement(Lock.CLAIMS)}; SET LOCAL synchronous_commit = off; SET LOCAL enable_seqscan = off;
    WITH free AS (
        SELECT trace_id, until, place, strikes
        FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) WITH ORDINALITY AS seat(trace_id, cursor, until, place),
        LATERAL (
            SELECT strikes FROM monitor_analysis WHERE trace_id = seat.trace_id AND cursor = seat.cursor
            AND coalesce(leased_until < now(), true) FOR NO KEY UPDATE SKIP LOCKED
        ) a
    ), head AS (
        SELECT trace_id, strikes FROM free ORDER BY place LIMIT 1
    ), taken AS (
        SELECT free.* FROM free, head WHERE free.trace_id = head.trace_id OR free.strikes = 0 AND head.strikes = 0
    ), struck AS (
        UPDATE monitor_analysis SET advanced_at = now(), leased_until = clock_timestamp() + interval '1 s',
            strikes = CASE strikes WHEN {Strikes.PASS_OVER:d} THEN {Strikes.STEP:d} ELSE strikes + 1 END,
            failure = CASE strikes WHEN {Strikes.PASS_OVER:d} THEN failure ELSE '' END
        WHERE trace_id = ANY(ARRAY(SELECT trace_id FROM taken))
    )
    SELECT trace_id, until, strikes FROM taken ORDER BY place
"""
_ENQUEUE = """
    WITH cursors AS (INSERT INTO monitor_analysis (trace_id) SELECT unnest(%s::bigint[]))
    INSERT INTO monitor_backlog (since, trace_id, until, key_pk, has_ended, wants_model)
    SELECT %s, new.*, coalesce((SELECT wants_model FROM monitor_analysis WHERE trace_id = new.trace_id), false)
    FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[], %s::bool[]) AS new(trace_id, until, key_pk, has_ended)
"""
_WAITING = "SELECT 1 FROM monitor_backlog WHERE trace_id = ANY(%s::bigint[]) LIMIT 1"
_RELEASE = """
    UPDATE monitor_analysis a SET leased_until = NULL, failure = %s, strikes = coalesce(claim.strikes, a.strikes)
    FROM unnest(%s::bigint[], %s::int[]) AS claim(trace_id, strikes) WHERE a.trace_id = claim.trace_id
    AND a.trace_id IN (SELECT trace_id FROM monitor_analysis WHERE trace_id = ANY(%s) FOR NO KEY UPDATE SKIP LOCKED)
"""


async def enqueue(
    db: Connection, grown: Iterable[tuple[int, int, int, bool]], new: Collection[int], at: datetime
) -> None:
    """Call it in the transaction that stores events.

    `grown` has each trace's key, its number of events, the key that sent them, and whether it has ended.
    """
    await db.execute(_ENQUEUE, [sql.array(new), at, *map(sql.array, list(zip(*grown, strict=True)) or [()] * 4)])


def take(size: line.Size, with_model: bool) -> tuple[list[Claim], bool]:
    """The traces of one round, and whether others wait."""
    waiting, has_more = line.read(with_model)
    while waiting:
        seated = line.next_round(waiting, size, with_model)
        if rows := sql.run_together(_CLAIM, sql.columns((trace.pk, trace.cursor, trace.until) for trace in seated)):
            claims = [Claim(pk, until, strikes, seated[0].project_pk) for pk, until, strikes in rows]
            return claims, has_more or len(waiting) > len(claims)
        waiting = [trace for trace in waiting if trace not in seated]
    return [], False


def have_backlog(claims: Sequence[Claim]) -> bool:
    return bool(claims and sql.run(_WAITING, [sql.array(claim.pk for claim in claims)]))


def release_failed(claims: Sequence[Claim], error: Exception) -> None:
    """After a round that failed. Its strikes stand."""
    _release(claims, type(error).__name__, [None] * len(claims))


def release_unchanged(claims: Sequence[Claim]) -> None:
    """After a round that failed through no fault of its events."""
    _release(claims, "", [claim.strikes for claim in claims])


def _release(claims: Sequence[Claim], failure: str, strikes: Sequence[int | None]) -> None:
    pks = [claim.pk for claim in claims]
    with suppress(DatabaseError), connection.cursor() as db:  # If Postgres is down, the lease runs out by itself.
        db.execute(_RELEASE, [failure, pks, list(strikes), pks])
