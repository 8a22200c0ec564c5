"""Stores batches of events with a fixed number of statements. Call `append` and `append_spans` in a `transaction`."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from copy import copy
from datetime import datetime
from typing import NamedTuple, TypeVar

import msgspec
import psycopg

from loopwatch.database import idle_limit
from monitor.core import clock, limits, sql, statuses
from monitor.core.clients import ClientInfo
from monitor.core.db import Connection
from monitor.core.events import Event, as_kept, shed
from monitor.core.prices.pricing import price
from monitor.core.privacy import policy
from monitor.ingest import debts, partitions, senders, texts, twins
from monitor.ingest.totals import Totals
from monitor.models.predicates import HALT, RUNNING

_T = TypeVar("_T")

INLINE_BYTES = 32 * 1024  # What the event loop reads in one turn, in about a millisecond.
_SLICE = 200  # Events handled before the event loop's other requests get a turn.
_COLUMNS = [name for name in Totals.__struct_fields__ if name != "id"]
# These two may be long. They are not read unless they are needed, and stay where they are unless they change.
_NEW_VALUES = {name: f"moved.{name}" for name in _COLUMNS} | {
    "metadata": "coalesce(t.metadata, moved.metadata)",
    "span_memory": "coalesce(nullif(moved.span_memory, ''), t.span_memory)",
}
_OLD_VALUES = {name: name for name in _COLUMNS} | {
    "metadata": "NULL AS metadata",
    "span_memory": "CASE WHEN %(spans)s THEN span_memory ELSE '' END AS span_memory",
}

# Planning these statements costs more than running them, so each keeps one plan. It may be made while the tables are
# empty, and must still use their indexes. JIT is off: compiling takes longer than these statements do.
_BEGIN = (
    "BEGIN; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL enable_seqscan = off; SET LOCAL jit = off;"
    f" SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SELECT {idle_limit(10)}"
)
# Makes the new rows and locks the old ones in one sorted pass, so two batches cannot deadlock. Positions are
# given under this lock: they commit in order, and the analysis cursor can never pass one that commits later.
_LOCK = """
    INSERT INTO monitor_trace (project_id, trace_id, first_event_at)
    SELECT %s, json_array_elements_text(%s::json), coalesce(%s::timestamptz, statement_timestamp())
    ON CONFLICT (trace_id, project_id) DO UPDATE SET events = 0 WHERE false
"""
_READ = f"""
    SELECT t.*, ARRAY(
        SELECT h FROM json_array_elements_text(sent.value) AS h, LATERAL (
            SELECT FROM monitor_eventrow WHERE trace_id = t.id AND id_hash = h::uuid LIMIT 1
        ) e WHERE t.events > 0
    ) AS stored
    FROM json_each(%(hashes)s::json) sent, LATERAL (
        SELECT id, trace_id, {", ".join(_OLD_VALUES.values())} FROM monitor_trace
        WHERE trace_id = sent.key AND project_id = %(project)s LIMIT 1
    ) t
"""
_COPY = """
    COPY monitor_eventrow (trace_id, position, id_hash, kind, body, texts, received_at, part) FROM STDIN (FORMAT BINARY)
"""
# The id's UUID and the body's text are sent as their bytes.
_COPY_TYPES = ["int8", "int8", "bytea", "text", "bytea", "uuid[]", "timestamptz", "int4"]
_WRITE = f"""
    UPDATE monitor_trace t SET {", ".join(f"{name} = {value}" for name, value in _NEW_VALUES.items())}
    FROM json_populate_recordset(NULL::monitor_trace, %s::json) moved
    WHERE t.id = moved.id AND t.id = ANY(%s::bigint[])
"""
_HALTED_ONLY_BY_BLOCKS = f"""
    SELECT trace_id FROM monitor_command WHERE trace_id = ANY(%s::bigint[]) GROUP BY trace_id
    HAVING bool_or(block_id IS NOT NULL) AND NOT bool_or({HALT.sql()} AND block_id IS NULL)
"""
_WITH_SPANS = """
    SELECT trace_id FROM monitor_trace WHERE project_id = %s AND trace_id = ANY(%b::text[]) AND NOT span_memory = ''
"""


class _Entry(msgspec.Struct):
    """An event with all that can be worked out before its trace is locked."""

    event: Event
    id_hash: str | None  # In hex.
    body: bytes


class Batch(NamedTuple):
    """The events of one request. Storing it does not change it, so it can be tried again."""

    entries: list[_Entry]
    client: ClientInfo | None = None
    key_pk: int = 0

    @property
    def trace_ids(self) -> set[str]:
        return {entry.event.trace_id for entry in self.entries}

    @property
    def size(self) -> int:
        return sum(len(entry.body) for entry in self.entries)


class _Row(msgspec.Struct):
    trace: int
    position: int
    entry: _Entry
    ends_waits: list[int]  # The positions of the overdue waits that it ends.


class Appended(NamedTuple):
    """What storing has changed. Traces are given by their keys."""

    at: datetime
    counts: list[int]  # The new events of each batch.
    grown: dict[int, int]  # The traces that got events, each with the number that it has now.
    backlog: list[tuple[int, int, int, bool]]  # The same, with the key that sent them and whether the trace has ended.
    new: list[int]
    begun: list[int]  # New, or not running before.
    reopened: dict[int, int]  # Each with the position of the `start` that did it.
    adopted: list[int]  # They have named their parent.
    described: list[int]  # They have reopened, or said more of what a block goes by.
    in_session: list[int]  # They have a session, and have just named it, begun or ended.
    stopped: list[int]  # They have ended as halted.
    ended_waits: list[tuple[int, int, int]]  # A trace, the position of an overdue wait, and that of its end.
    clients: list[ClientInfo]  # Those that have sent a trace for the first time.
    debts: dict[str, float]  # By their ids, of the traces that are near their rate limit or past it.


# Gets a trace's id, its row, which it may change, and those of its events' ids that are stored already.
Convert = Callable[[str, Totals, set[str]], list[Event]]


class _Locked:
    """Trace rows under their lock, and which event ids they are known to hold."""

    def __init__(self, db: Connection, project_pk: int, *, spans: bool = False) -> None:
        self.totals: dict[str, Totals] = {}
        self.before: dict[str, Totals] = {}
        self.stored: dict[str, set[str]] = {}
        self.ledgers: dict[str, twins.Ledger] = {}
        self._db = db
        self.project_pk = project_pk
        self.spans = spans

    async def take(self, hashes: Mapping[str, Collection[str]]) -> None:
        await self._db.execute(_LOCK, [self.project_pk, _json(sorted(hashes)), clock.fixed()])
        await self.read(hashes)

    async def read(self, hashes: Mapping[str, Collection[str]]) -> None:
        found = await self._db.execute(
            _READ, {"project": self.project_pk, "hashes": _json(hashes), "spans": self.spans}
        )
        for row in await found.fetchall():
            if (trace_id := row["trace_id"]) not in self.totals:
                self.totals[trace_id] = msgspec.convert(row, Totals)
                self.before[trace_id] = copy(self.totals[trace_id])
            self.stored.setdefault(trace_id, set()).update(row["stored"])


async def prepare(events: Sequence[Event], client: ClientInfo | None = None) -> Batch:
    if not policy().keeps_text:  # Hashing long texts would hold up the event loop.
        events = await asyncio.to_thread(lambda: list(map(as_kept, events)))
    entries = []
    async for some in _in_slices(events):
        for event in map(price, some):
            entries.append(_Entry(event, None if event.id is None else _hash(event.id), msgspec.json.encode(event)))
    return Batch(entries, client, senders.key_pk())


async def append(db: Connection, project_pk: int, batches: Sequence[Batch], paired: Collection[str] = ()) -> Appended:
    """Store the events of these batches that are not stored yet, in their order.

    `paired` are those of their traces whose steps may come as spans too.
    """
    locked = _Locked(db, project_pk)
    await locked.take(_hashes_by_trace(entry for batch in batches for entry in batch.entries))
    for trace in locked.totals.values():
        trace.otlp_only = False
    for trace in (locked.totals[trace_id] for trace_id in paired):
        trace.twins = trace.twins or await twins.begin(db, trace.id, has_events=trace.events > 0)
    return await _append(db, locked, batches)


async def append_spans(
    db: Connection, project_pk: int, ids: Mapping[str, Collection[str]], sizes: Mapping[str, int], convert: Convert
) -> Appended:
    """Store events that can be made only under their trace's lock.

    `ids` names event ids by trace, and `sizes` says how many bytes `convert` may have to work through for each.
    """
    names = {trace_id: {_hash(name): name for name in ids[trace_id]} for trace_id in ids}
    locked = _Locked(db, project_pk, spans=True)

    def events_of(trace_id: str) -> list[Event]:
        trace = locked.totals[trace_id]
        trace.otlp_only |= not trace.events
        return convert(trace_id, trace, {names[trace_id][known] for known in locked.stored[trace_id]})

    await locked.take({trace_id: list(names[trace_id]) for trace_id in ids})
    work = {trace_id: sizes[trace_id] + len(trace.span_memory) for trace_id, trace in locked.totals.items()}
    events = await _in_turns(work, events_of)
    changed = [trace for trace_id, trace in locked.totals.items() if trace != locked.before[trace_id]]
    batch = await prepare(events)
    unchecked = (
        entry
        for entry in batch.entries
        if locked.totals[entry.event.trace_id].events and entry.id_hash not in names[entry.event.trace_id]
    )
    if further := _hashes_by_trace(unchecked):
        await locked.read(further)
    return await _append(db, locked, [batch], changed)


async def with_spans(db: Connection, project_pk: int, trace_ids: Collection[str]) -> set[str]:
    """Those of these traces for which spans have been stored."""
    if not trace_ids:
        return set()
    found = await db.execute(_WITH_SPANS, [project_pk, list(trace_ids)])
    return {row["trace_id"] for row in await found.fetchall()}


@asynccontextmanager
async def transaction(db: Connection, lock_wait_ms: int | None = None) -> AsyncIterator[None]:
    """Not psycopg's own, which would need a second round trip for the settings."""
    try:
        await db.execute(_BEGIN if lock_wait_ms is None else f"{_BEGIN}; SET LOCAL lock_timeout = {lock_wait_ms:d}")
        yield
    except BaseException:
        with suppress(psycopg.Error):  # The first error is the one to tell.
            await db.rollback()
        raise
    await db.commit()


async def _append(
    db: Connection, locked: _Locked, batches: Sequence[Batch], changed: Sequence[Totals] = ()
) -> Appended:
    """`changed` are traces to write even if they get no event."""
    now, totals = clock.now(), locked.totals
    locked.ledgers = {trace_id: twins.Ledger(trace.twins) for trace_id, trace in totals.items() if trace.twins}
    refused = await _refused_among(db, totals.values())
    placed = [await _place(batch, locked, now, refused) for batch in batches]
    for trace_id, ledger in locked.ledgers.items():
        totals[trace_id].twins = ledger.encode()
    rows = [row for some in placed for row in some]
    grown = {row.trace: batch.key_pk for batch, some in zip(batches, placed, strict=True) for row in some}
    touched = set(grown) | {trace.id for trace in changed} | {totals[trace_id].id for trace_id in locked.ledgers}
    clients = _note_senders(totals, batches, placed)
    moved = [(locked.before[name], trace) for name, trace in totals.items() if trace.id in touched]
    # A span makes several events, and counts once.
    counted = Counter(row.trace for row in rows if not locked.spans or row.entry.event.kind in ("llm", "tool"))
    for old, new in moved:
        new.rate_debt = debts.of_trace(old.rate_debt, new.last_event_at - old.last_event_at, counted[new.id])
    if moved:
        await _write(db, rows, [new for _, new in moved], now, await partitions.current(db, locked.project_pk, now))
    return Appended(
        at=now,
        counts=[len(some) for some in placed],
        grown={new.id: new.events for _, new in moved if new.id in grown},
        backlog=[(new.id, new.events, grown[new.id], not RUNNING.fits(new)) for _, new in moved if new.id in grown],
        new=[row.trace for row in rows if row.position == 0],
        begun=[new.id for old, new in moved if not (old.events and RUNNING.fits(old))],
        reopened={new.id: new.reopened_position for old, new in moved if new.reopened_position > old.reopened_position},
        adopted=[new.id for old, new in moved if new.parent_trace_id != old.parent_trace_id],
        described=[new.id for old, new in moved if _blockable_as(new) not in (None, _blockable_as(old))],
        in_session=[new.id for old, new in moved if new.session_id and not (old.session_id and _runs_on(old, new))],
        stopped=[row.trace for row in rows if _is_stop(row.entry.event)],
        ended_waits=[(row.trace, wait, row.position) for row in rows for wait in row.ends_waits],
        clients=clients,
        debts={
            name: new.rate_debt for name, new in totals.items() if new.id in grown and new.rate_debt > debts.NOTABLE
        },
    )


def _note_senders(totals: Mapping[str, Totals], batches: Sequence[Batch], placed: list[list[_Row]]) -> list[ClientInfo]:
    newcomers = {}
    for (_, client, _), rows in zip(batches, placed, strict=True):
        for trace in (totals[trace_id] for trace_id in {row.entry.event.trace_id for row in rows}):
            if client and client.id not in trace.client_ids:
                trace.sent_by(client.id)
                newcomers[client.id] = client
    return list(newcomers.values())


def _blockable_as(trace: Totals) -> tuple[object, ...] | None:
    """What a block goes by, which may come after a trace's first event. No halt reaches a sender of spans."""
    has_metadata = trace.metadata is not None  # Only if this batch brought it, since the stored one is not read.
    if trace.otlp_only or not (trace.workflow or trace.session_id or has_metadata):
        return None
    return trace.workflow, trace.version, trace.environment, trace.session_id, has_metadata, trace.reopened_position


def _runs_on(old: Totals, new: Totals) -> bool:
    return RUNNING.fits(old) and RUNNING.fits(new) and not old.lost_since


def _is_stop(event: Event) -> bool:
    return event.kind == "end" and event.status == statuses.HALTED


def _hash(event_id: str) -> str:
    return hashlib.blake2b(event_id.encode(), digest_size=16).hexdigest()


def _hashes_by_trace(entries: Iterable[_Entry]) -> dict[str, list[str]]:
    hashes: dict[str, list[str]] = {}
    for entry in entries:
        its_own = hashes.setdefault(entry.event.trace_id, [])
        if entry.id_hash:
            its_own.append(entry.id_hash)
    return hashes


async def _refused_among(db: Connection, traces: Iterable[Totals]) -> set[int]:
    """Those that have ended as halted for a block's sake, though their sender may not have known or said so."""
    if not (halted := [trace.id for trace in traces if trace.status == statuses.HALTED]):
        return set()
    return {row["trace_id"] for row in await (await db.execute(_HALTED_ONLY_BY_BLOCKS, [halted])).fetchall()}


async def _place(batch: Batch, locked: _Locked, now: datetime, refused: set[int]) -> list[_Row]:
    """Give each event that is no duplicate its position, and add it to its trace's totals."""
    rows = []
    async for some in _in_slices(batch.entries):
        for entry in some:
            event = entry.event
            trace, stored = locked.totals[event.trace_id], locked.stored[event.trace_id]
            if entry.id_hash:
                if entry.id_hash in stored:
                    continue
                stored.add(entry.id_hash)
            if trace.twins and locked.ledgers[event.trace_id].is_twin(event):
                continue
            if event.kind == "start" and trace.id in refused:
                event = msgspec.structs.replace(event, after_block=True)
                entry = _Entry(event, entry.id_hash, msgspec.json.encode(event))
            position = trace.events
            if position >= limits.TEXT_EVENTS_PER_TRACE and (event.kind != "end" or trace.ended_at):
                bare = shed(event)
                entry = _Entry(bare, entry.id_hash, msgspec.json.encode(bare))
            over = trace.add(event, now)
            rows.append(_Row(trace.id, position, entry, [wait.position for wait in over] if over else []))
    return rows


async def _write(db: Connection, rows: list[_Row], moved: list[Totals], now: datetime, part: int) -> None:
    shared = texts.Shared()
    async with db.cursor().copy(_COPY) as copying:
        copying.set_types(_COPY_TYPES)
        async for some in _in_slices(rows):
            for row in some:
                entry = row.entry
                id_hash = entry.id_hash and bytes.fromhex(entry.id_hash)
                body, digests = shared.take_from(row.trace, row.position, entry.event, entry.body)
                await copying.write_row((row.trace, row.position, id_hash, entry.event.kind, body, digests, now, part))
    await shared.write(db)
    await db.execute(_WRITE, [_json(moved), sql.array(trace.id for trace in moved)])


async def _in_turns(sizes: Mapping[str, int], make: Callable[[str], list[Event]]) -> list[Event]:
    """Each trace's events, made without holding up the event loop. Even one span may bring megabytes to mask."""
    if any(size > INLINE_BYTES for size in sizes.values()):
        return await asyncio.to_thread(lambda: [event for trace_id in sizes for event in make(trace_id)])
    events, done = [], 0
    for trace_id, size in sizes.items():
        if done >= INLINE_BYTES:
            await asyncio.sleep(0)
            done = 0
        events += make(trace_id)
        done += size
    return events


async def _in_slices(items: Sequence[_T]) -> AsyncIterator[Sequence[_T]]:
    for start in range(0, len(items), _SLICE):
        if start:
            await asyncio.sleep(0)
        yield items[start : start + _SLICE]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
