"""Stores a batch of events in one transaction, with a fixed number of statements."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from monitor import blocks, control, notices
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
        WHERE id IN (SELECT unnest(%(grown)b::bigint[]))
    ), recount AS (
        INSERT INTO monitor_recount (trace_id) SELECT unnest(%(unfollowed)b::bigint[])
    )
    UPDATE monitor_trace t SET {", ".join(f"{name} = moved.{name}" for name in _COLUMNS)}
    FROM moved WHERE t.id = moved.id AND t.id = ANY(%(moved)b::bigint[])
"""
_WITH_SPANS = "SELECT trace_id FROM monitor_trace WHERE trace_id = ANY(%b::text[]) AND NOT span_memory = ''"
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


class _Locked:
    """Trace rows under their lock, and which event ids they are known to hold."""

    def __init__(self) -> None:
        self.totals: dict[str, Totals] = {}
        self.stored: set[tuple[int, UUID]] = set()
        self.before: dict[str, Totals] = {}

    async def read(self, db: Connection, ids: Sequence[tuple[str, UUID | None]]) -> None:
        for row in await (await db.execute(_READ, [list(column) for column in zip(*ids, strict=True)])).fetchall():
            if row["trace_id"] not in self.totals:
                self.totals[row["trace_id"]] = msgspec.convert(row, Totals)
                self.before[row["trace_id"]] = copy(self.totals[row["trace_id"]])
            self.stored.update((row["id"], id_hash) for id_hash in row["stored"])


async def store(db: Connection, events: Sequence[Event], client: ClientInfo | None = None) -> int:
    """Store the events that are not stored yet, and return their number once they are committed."""
    if not events:
        return 0
    events = [price(event) for event in events]
    ids = [(event.trace_id, _hash(event.id)) for event in events]
    locked = _Locked()
    async with db.transaction():
        await db.execute(_LOCK, [sorted({event.trace_id for event in events})])
        await locked.read(db, ids)
        for trace in locked.totals.values():
            trace.otlp_only = False
        rows = await _append(db, locked, events, [id_hash for _, id_hash in ids], client=client)
    _announce(rows)
    return len(rows)


async def store_spans(
    db: Connection, ids: Mapping[str, Collection[str]], convert: Callable[[str, Totals, set[str]], list[Event]]
) -> None:
    """Store events that can be made only under their trace's lock.

    `ids` names event ids by trace. `convert` gets each trace's id, its row, which it may change, and those of
    its ids that are stored already.
    """
    if not ids:
        return
    hashes = {(trace_id, event_id): _hash(event_id) for trace_id in ids for event_id in (None, *ids[trace_id])}
    locked, events, changed = _Locked(), [], []
    async with db.transaction():
        await db.execute(_LOCK, [sorted(ids)])
        await locked.read(db, [(trace_id, id_hash) for (trace_id, _), id_hash in hashes.items()])
        for trace_id, trace in locked.totals.items():
            before = copy(trace)
            trace.otlp_only |= not trace.events
            stored = {name for name in ids[trace_id] if (trace.id, hashes[trace_id, name]) in locked.stored}
            events += [price(event) for event in convert(trace_id, trace, stored)]
            if trace != before:
                changed.append(trace)
        keys = [(event.trace_id, event.id) for event in events]
        if further := {key: _hash(key[1]) for key in keys if key not in hashes}:
            await locked.read(db, [(trace_id, id_hash) for (trace_id, _), id_hash in further.items()])
        hashes |= further
        rows = await _append(db, locked, events, [hashes[key] for key in keys], changed=changed)
    _announce(rows)


async def with_spans(db: Connection, trace_ids: Collection[str]) -> set[str]:
    """Those of these traces for which spans have been stored."""
    if not trace_ids:
        return set()
    return {row["trace_id"] for row in await (await db.execute(_WITH_SPANS, [list(trace_ids)])).fetchall()}


async def _append(
    db: Connection,
    locked: _Locked,
    events: Sequence[Event],
    hashes: list[UUID | None],
    client: ClientInfo | None = None,
    changed: Sequence[Totals] = (),
) -> list[_Row]:
    """`changed` are rows to write even if they get no event."""
    now, totals = datetime.now(UTC), locked.totals
    rows = _place(events, hashes, totals, locked.stored, now)
    moved = list({trace.id: trace for trace in (*changed, *(totals[row.event.trace_id] for row in rows))}.values())
    if not moved:
        return []
    if client:
        await _note_sender(db, client, moved)
    # The roll-ups follow a running trace by themselves, and need to hear only of one that is new or was over.
    was_running = {old.id for old in locked.before.values() if old.events and old.status == "running"}
    await _write(db, rows, moved, [trace.id for trace in moved if trace.id not in was_running], now)
    if recovered := [(row.trace, key, row.position) for row in rows for key in row.recovers]:
        await db.execute(_RECOVER, [list(column) for column in zip(*recovered, strict=True)])
    changes = [(locked.before[name], trace) for name, trace in totals.items()]
    if adopted := [new.id for old, new in changes if new.parent_trace_id != old.parent_trace_id]:
        await control.inherit_halts(db, adopted)
    if described := [new.id for old, new in changes if _blockable_as(new) not in (None, _blockable_as(old))]:
        await blocks.enforce(db, described)
    if stopped := [row.trace for row in rows if _is_stop(row.event)]:
        await control.confirm_stopped(db, stopped)
    return rows


def _announce(rows: list[_Row]) -> None:
    if rows:
        notices.wake_workers()
        urgent = any(row.recovers or _is_stop(row.event) for row in rows)
        notices.tell_pages(list({row.trace for row in rows}), urgent=urgent)


def _blockable_as(trace: Totals) -> tuple[str, str, str] | None:
    """What a block goes by, which may come after a trace's first event. No halt reaches a sender of spans."""
    return (trace.workflow, trace.version, trace.environment) if trace.workflow and not trace.otlp_only else None


def _is_stop(event: Event) -> bool:
    return event.kind == "end" and event.status == "halted"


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


async def _write(db: Connection, rows: list[_Row], moved: list[Totals], unfollowed: list[int], now: datetime) -> None:
    await db.execute(
        _WRITE,
        {
            "now": now,
            "totals": msgspec.json.encode(moved).decode(),
            "moved": [trace.id for trace in moved],
            "grown": list({row.trace for row in rows}),
            "unfollowed": unfollowed,
            "new": [row.trace for row in rows if row.position == 0],
            "traces": [row.trace for row in rows],
            "positions": [row.position for row in rows],
            "hashes": [row.id_hash for row in rows],
            "kinds": [row.event.kind for row in rows],
            "bodies": [msgspec.json.encode(row.event).decode() for row in rows],
        },
    )
