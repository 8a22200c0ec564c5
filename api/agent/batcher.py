"""Group commit: decides which requests share a transaction, and keeps a flood out of the others' way.

Most of what a small request costs is its transaction, so small ones that arrive together share one. A large one has
a transaction of its own, and waits here, holding no connection, until the earlier ones of its traces are done.
Every request is answered only after its commit.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import NamedTuple

from psycopg_pool import PoolTimeout

from api.agent.rate import ingest_and_count
from monitor.core.clients import ClientInfo
from monitor.core.db import Connection, Pool
from monitor.core.events import Event
from monitor.ingest import storing

SMALL_EVENTS = 50
SMALL_BYTES = 128 * 1024
GROUP_REQUESTS = 50
GATHER_SECONDS = 0.05  # Between shared transactions, and only while requests overlap: a lone sender never waits.
LOCK_WAIT_MS = 100  # For a trace that another process holds. After that each request of the group goes by itself.
GROUP_WAIT_SECONDS = 1.0  # For a place in a group.
TURN_WAIT_SECONDS = 20.0  # For a transaction of its own. After that the sender is told to try again.


class _Waiting(NamedTuple):
    batch: storing.Batch
    stored: asyncio.Future[int | None]  # None: nothing of it is stored, and it has to go by itself.
    expiry: asyncio.TimerHandle


class Batcher:
    """Of one project."""

    def __init__(self, pool: Pool, project_pk: int) -> None:
        self._pool, self._project_pk = pool, project_pk
        self._waiting: deque[_Waiting] = deque()
        self._grouping: asyncio.Task[None] | None = None
        self._connections = _own_connections(pool)
        self._last_turns: dict[str, asyncio.Future[None]] = {}  # By trace.

    async def store(self, events: Sequence[Event], client: ClientInfo | None = None) -> int:
        """Store the events that are not stored yet, and return their number once they are committed."""
        if not events:
            return 0
        batch = await storing.prepare(events, client)
        is_small = len(events) <= SMALL_EVENTS and batch.size <= SMALL_BYTES
        if is_small and (stored := await self._join_group(batch)) is not None:
            return stored
        async with self.turn(batch.trace_ids) as db:
            return (await self._ingest(db, [batch]))[0]

    @asynccontextmanager
    async def turn(self, trace_ids: Collection[str]) -> AsyncIterator[Connection]:
        """A connection, once every earlier turn of these traces is over. So one trace never holds two."""
        earlier = {self._last_turns[trace_id] for trace_id in trace_ids if trace_id in self._last_turns}
        over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._last_turns.update(dict.fromkeys(trace_ids, over))
        try:
            await self._wait_for_turn(earlier)
            try:
                async with self._pool.connection() as db:
                    yield db
            finally:
                self._connections.release()
        finally:
            over.set_result(None)
            for trace_id in trace_ids:
                if self._last_turns.get(trace_id) is over:
                    del self._last_turns[trace_id]

    async def _wait_for_turn(self, earlier: set[asyncio.Future[None]]) -> None:
        try:
            async with asyncio.timeout(TURN_WAIT_SECONDS):
                if earlier:
                    await asyncio.wait(earlier)
                await self._connections.acquire()
        except TimeoutError:
            raise PoolTimeout(f"a request waited {TURN_WAIT_SECONDS:.0f} s for its turn to be stored") from None

    def _join_group(self, batch: storing.Batch) -> asyncio.Future[int | None]:
        loop = asyncio.get_running_loop()
        stored: asyncio.Future[int | None] = loop.create_future()
        self._waiting.append(_Waiting(batch, stored, loop.call_later(GROUP_WAIT_SECONDS, self._expire, stored)))
        if self._grouping is None or self._grouping.done():
            self._grouping = asyncio.create_task(self._store_groups())
        return stored

    def _expire(self, stored: asyncio.Future[int | None]) -> None:
        _settle(stored, None)
        while self._waiting and self._waiting[0].stored.done():
            self._waiting.popleft()

    async def _store_groups(self) -> None:
        while self._waiting:
            if group := self._next_group():
                try:
                    for waiting, stored in zip(group, await self._store_group(group), strict=True):
                        _settle(waiting.stored, stored)
                except Exception as error:
                    for waiting in group:
                        if not waiting.stored.done():
                            waiting.stored.set_exception(error)
            if (len(group) > 1 or self._waiting) and len(self._waiting) < GROUP_REQUESTS:
                await asyncio.sleep(GATHER_SECONDS)

    def _next_group(self) -> list[_Waiting]:
        group: list[_Waiting] = []
        while self._waiting and len(group) < GROUP_REQUESTS:
            waiting = self._waiting.popleft()
            waiting.expiry.cancel()
            if not self._last_turns.keys().isdisjoint(waiting.batch.trace_ids):
                _settle(waiting.stored, None)
            elif not waiting.stored.done():
                group.append(waiting)
        return group

    async def _store_group(self, group: list[_Waiting]) -> Sequence[int | None]:
        async with self._pool.connection() as db:
            try:
                return await self._ingest(db, [waiting.batch for waiting in group], LOCK_WAIT_MS)
            except Exception:
                # A lost connection may have committed first, and an event without an id would be stored twice.
                if db.closed:
                    raise
                return [None] * len(group)

    async def _ingest(self, db: Connection, batches: list[storing.Batch], lock_wait_ms: int | None = None) -> list[int]:
        append = partial(storing.append, db, self._project_pk, batches)
        return await ingest_and_count(db, self._project_pk, append, lock_wait_ms)


@cache
def get_batcher(pool: Pool, project_pk: int) -> Batcher:
    return Batcher(pool, project_pk)


@cache
def _own_connections(pool: Pool) -> asyncio.Semaphore:
    return asyncio.Semaphore(max(pool.max_size - 1, 1))  # One is left for the groups.


def _settle(stored: asyncio.Future[int | None], count: int | None) -> None:
    if not stored.done():
        stored.set_result(count)
