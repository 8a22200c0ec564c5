"""Stores a batch of events in one transaction, with a fixed number of statements."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from monitor import control, notices
from monitor.clients import ClientInfo
from monitor.db import Connection
from monitor.events import Event
from monitor.pricing import price
from monitor.totals import Totals

_COLUMNS = [name for name in Totals.__struct_fields__ if name != "id"]

# Makes the new rows and locks the old ones in one sorted pass, so two batches cannot deadlock. Positions are
# given under this lock: they commit in order, and the analysis cursor can never pass one that commits later.
_LOCK = """
    INSERT INTO monitor_trace (trace_id) SELECT unnest(%b::text[])
    ON CONFLICT (trace_id) DO UPDATE SET events = 0 WHERE false
"""
_READ = f"""
    SELECT t.id, t.trace_id, {", ".join(_COLUMNS)}, ARRAY(
        SELECT e.id_hash FROM unnest(sent.hashes) AS h, LATERAL (
            SELECT id_hash FROM monitor_event WHERE trace_id = t.id AND id_hash = h LIMIT 1
        ) e
    ) AS stored
    FROM (
        SELECT trace_id, array_agg(id_hash) AS hashes FROM unnest(%b::text[], %b::uuid[]) AS s(trace_id, id_hash)
        GROUP BY trace_id
    ) sent JOIN monitor_trace t USING (trace_id)
"""
_WRITE = f"""
    WITH moved AS (
        SELECT * FROM json_populate_recordset(NULL::monitor_trace, %(totals)s::json)
    ), events AS (
        INSERT INTO monitor_event (trace_id, position, id_hash, kind, body, received_at)
        SELECT *, %(now)s FROM unnest(
            %(traces)b::bigint[], %(positions)b::bigint[], %(hashes)b::uuid[], %(kinds)b::text[], %(bodies)b::text[]
        )
    ), cursors AS (
        INSERT INTO monitor_analysis (trace_id) SELECT unnest(%(new)b::bigint[])
    ), backlog AS (
        INSERT INTO monitor_backlog (trace_id, until, since) SELECT id, events, %(now)s FROM moved
    )
    UPDATE monitor_trace t SET {", ".join(f"{name} = moved.{name}" for name in _COLUMNS)}
    FROM moved WHERE t.id = moved.id AND t.id = ANY(%(moved)b::bigint[])
"""
_RECOVER = """
    UPDATE monitor_finding f SET recovered_at = over.position
    FROM unnest(%b::bigint[], %b::bigint[], %b::bigint[]) AS over(trace_id, key, position)
    WHERE f.trace_id = over.trace_id AND f.key = over.key
"""


class _Row(NamedTuple):
    trace: int
    position: int
    id_hash: UUID | None
    event: Event
    recovers: list[int]  # The keys of the findings about the waits that it ends.


async def store(db: Connection, events: Sequence[Event], client: ClientInfo | None = None) -> int:
    """Store the events that are not stored yet, and return their number once they are committed."""
    if not events:
        return 0
    events = [price(event) for event in events]
    hashes = [_hash(event.id) for event in events]
    trace_ids = [event.trace_id for event in events]
    async with db.transaction():
        await db.execute(_LOCK, [sorted(set(trace_ids))])
        found = await (await db.execute(_READ, [trace_ids, hashes])).fetchall()
        totals = {row["trace_id"]: msgspec.convert(row, Totals) for row in found}
        stored = {(row["id"], id_hash) for row in found for id_hash in row["stored"]}
        now = datetime.now(UTC)
        rows = _place(events, hashes, totals, stored, now)
        if not rows:
            return 0
        moved = list({row.trace: totals[row.event.trace_id] for row in rows}.values())
        if client:
            await _note_sender(db, client, moved)
        await _write(db, rows, moved, now)
        if recovered := [(row.trace, key, row.position) for row in rows for key in row.recovers]:
            await db.execute(_RECOVER, [list(column) for column in zip(*recovered, strict=True)])
        if adopted := [r["id"] for r in found if r["parent_trace_id"] != totals[r["trace_id"]].parent_trace_id]:
            await control.inherit_halts(db, adopted)
        if stopped := [row.trace for row in rows if row.event.kind == "end" and row.event.status == "halted"]:
            await control.confirm_stopped(db, stopped)
    notices.wake_workers()
    notices.tell_pages([trace.id for trace in moved], urgent=bool(stopped or recovered))
    return len(rows)


def _hash(event_id: str | None) -> UUID | None:
    return None if event_id is None else UUID(bytes=hashlib.blake2b(event_id.encode(), digest_size=16).digest())


def _place(
    events: Sequence[Event],
    hashes: list[UUID | None],
    totals: dict[str, Totals],
    stored: set[tuple[int, UUID]],
    now: datetime,
) -> list[_Row]:
    """Give each event that is no duplicate its position, and add it to its trace's totals."""
    rows = []
    for event, id_hash in zip(events, hashes, strict=True):
        trace = totals[event.trace_id]
        if id_hash is not None:
            if (trace.id, id_hash) in stored:
                continue
            stored.add((trace.id, id_hash))
        position = trace.events
        over = trace.add(event, now)
        rows.append(_Row(trace.id, position, id_hash, event, [wait.finding_key for wait in over]))
    return rows


async def _note_sender(db: Connection, client: ClientInfo, moved: list[Totals]) -> None:
    if first_sent := [trace for trace in moved if client.id not in trace.client_ids]:
        await db.execute(
            "INSERT INTO monitor_client (id, host, pid) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING",
            [client.id, client.host, client.pid],
        )
    for trace in first_sent:
        trace.sent_by(client.id)


async def _write(db: Connection, rows: list[_Row], moved: list[Totals], now: datetime) -> None:
    await db.execute(
        _WRITE,
        {
            "now": now,
            "totals": msgspec.json.encode(moved).decode(),
            "moved": [trace.id for trace in moved],
            "new": [row.trace for row in rows if row.position == 0],
            "traces": [row.trace for row in rows],
            "positions": [row.position for row in rows],
            "hashes": [row.id_hash for row in rows],
            "kinds": [row.event.kind for row in rows],
            "bodies": [msgspec.json.encode(row.event).decode() for row in rows],
        },
    )
