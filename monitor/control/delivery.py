"""Delivers commands and blocks to long polls. A waiting poll holds no thread and no database connection."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import psycopg
from channels.db import database_sync_to_async
from django.db import Error as DatabaseError
from psycopg.rows import DictRow

from monitor.accounts import keys
from monitor.control import commanding, heartbeats, receipts
from monitor.core import db, statuses
from monitor.core.clients import ClientInfo
from monitor.models.block import IN_FORCE
from monitor.models.command import former_halt
from monitor.models.predicates import HALT, OPEN

logger = logging.getLogger(__name__)

RECHECK_SECONDS = 1.0  # Covers a lost NOTIFY, and a halted trace that a client first sends mid-poll.
GATHER_SECONDS = 0.25  # Between first looks at polls that expect no news, so that a fleet's share them.
HEARTBEAT_SECONDS = 5.0  # How often a held poll counts as a heartbeat again.

# The next run of an id may poll before its `start` is stored, and must not get a block's halt of the last run.
_IS_PAST_REFUSAL = f"""(
    c.block_id IS NOT NULL AND NOT {OPEN.sql("t")}
    AND (t.status = '{statuses.HALTED}' OR NOT EXISTS (SELECT FROM monitor_block WHERE id = c.block_id AND {IN_FORCE}))
)"""
_COMMANDS = f"""
    SELECT c.id, t.project_id, t.trace_id, c.action, c.text, pause.id AS lifts, c.block_id IS NOT NULL AS blocked,
        CASE WHEN {OPEN.sql("t")} THEN t.client_ids ELSE '{{}}' END AS client_ids
    FROM monitor_command c
    JOIN monitor_trace t ON t.id = c.trace_id
    LEFT JOIN monitor_command pause ON pause.lifted_by_id = c.id
    WHERE c.lifted_by_id IS NULL AND (c.action <> 'steer' OR c.delivered_at IS NULL OR c.is_unread)
    AND c.action <> 'refusal' AND NOT {_IS_PAST_REFUSAL}
    AND ({HALT.sql("c")} OR NOT EXISTS (SELECT FROM monitor_command WHERE trace_id = t.id AND {HALT.sql()}))
"""
# Each client is looked up by itself: `&&` may compare every open trace with every client.
_COVERED = f"""
    {_COMMANDS} AND c.trace_id = ANY(ARRAY(
        SELECT id FROM monitor_trace WHERE trace_id = ANY(%(traces)b::text[])
        UNION SELECT sent.id FROM unnest(%(clients)b::text[]) AS client(id),
        LATERAL (SELECT id FROM monitor_trace WHERE {OPEN.sql()} AND client_ids @> ARRAY[client.id] OFFSET 0) sent
    )) UNION ALL
    SELECT c.id, named.project_id, named.id, c.action, c.text, NULL, false, '{{}}'
    FROM unnest(%(projects)b::bigint[], %(traces)b::text[]) AS named(project_id, id),
    LATERAL ({former_halt("named.project_id", "named.id")}) c
    WHERE EXISTS (SELECT FROM monitor_command WHERE former_id IS NOT NULL)
"""
_NEWER = f"{_COMMANDS} AND c.id > %s"
_NEWEST = "SELECT coalesce(max(id), 0) AS id FROM monitor_command"
_BLOCKS = f"""
    SELECT project_id, id, workflow, nullif(version, '') AS version, environment, reason, until,
        session_id, metadata_key, metadata_value, session_id <> '' OR metadata_key <> '' AS is_scoped
    FROM monitor_block WHERE {IN_FORCE} ORDER BY id
"""


class InForce:
    """A project's blocks, sorted out once for all of its polls."""

    def __init__(self, rows: list[DictRow]) -> None:
        self.rows = rows
        self.scoped = frozenset(row["id"] for row in rows if row["is_scoped"])
        self.others = frozenset(row["id"] for row in rows) - self.scoped


@dataclass(eq=False)
class Poll:
    project_pk: int
    traces: Collection[str]
    seen: frozenset[int]
    client: ClientInfo | None
    known_blocks: frozenset[int] | None = None  # If it names none, those in force when it came.
    known_scoped_blocks: frozenset[int] | None = None  # Likewise.
    unread: frozenset[int] = frozenset()  # Of those seen, the guidance that its agent has yet to take.
    holding: frozenset[int] | None = None  # Of those seen, the pauses that hold. None if its client does not say.
    key_digest: str | None = None
    is_revoked: bool = False
    due: list[DictRow] = field(default_factory=list)
    blocks: list[DictRow] = field(default_factory=list)
    blocks_read_at: float = 0.0
    answered: asyncio.Event = field(default_factory=asyncio.Event)
    heard_at: float = field(default_factory=time.monotonic)

    @property
    def heard(self) -> heartbeats.Heard:
        return heartbeats.Heard(self.project_pk, self.client, self.traces)

    def list_receipts(self) -> list[receipts.Receipt]:
        holding = self.holding
        return [
            receipts.Receipt(pk, self.project_pk, pk in self.unread, None if holding is None else pk in holding)
            for pk in self.seen
        ]

    def is_due(self, command: DictRow) -> bool:
        return command["id"] not in self.seen and (command["action"] != "resume" or command["lifts"] in self.seen)

    def learn(self, blocks: InForce, read_at: float) -> None:
        if read_at < self.blocks_read_at:  # Its own first look and the dispatcher's may finish in either order.
            return
        self.blocks, self.blocks_read_at = blocks.rows, read_at
        others, scoped = blocks.others, blocks.scoped
        if self.known_blocks is None:
            self.known_blocks = others
        if self.known_scoped_blocks is None:
            self.known_scoped_blocks = scoped
        if (self.known_blocks, self.known_scoped_blocks) != (others, scoped):
            self.answered.set()


class Dispatcher:
    """The waiting polls of one web process. One query serves all of them."""

    def __init__(self, pool: db.Pool) -> None:
        self._pool = pool
        self._waiting: set[Poll] = set()
        self._arrivals: list[Poll] = []
        self._checking: asyncio.Task[None] | None = None
        self._one_checking = asyncio.Lock()
        self._hurry = asyncio.Event()
        self._gather_until = 0.0
        self._rechecked: int | None = None  # The newest command that every waiting poll has been compared with.

    async def poll(self, poll: Poll, wait: float) -> list[DictRow]:
        """The commands due to this poll, oldest first: at once if there are any, else within `wait` seconds."""
        # Join before looking, so that a command recorded in between is not missed.
        self._waiting.add(poll)
        try:
            self._arrivals.append(poll)
            if wait < RECHECK_SECONDS or poll.seen or poll.known_blocks is None:
                self._hurry.set()
            self._checking = self._checking or asyncio.create_task(self._initial_check())
            await asyncio.shield(self._checking)
            timer = asyncio.get_running_loop().call_later(wait, poll.answered.set)
            await poll.answered.wait()
            timer.cancel()
            return poll.due
        finally:
            self._waiting.discard(poll)

    async def _initial_check(self) -> None:
        """The first look, for all the polls that have arrived during the last one."""
        async with self._one_checking:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hurry.wait(), self._gather_until - time.monotonic())
            self._hurry.clear()
            self._gather_until = time.monotonic() + GATHER_SECONDS
            polls, self._arrivals, self._checking = self._arrivals, [], None
            async with self._pool.connection() as connection:
                await _acknowledge(connection, polls)
                await _answer(connection, polls)

    async def listen(self, takes_polls: bool) -> None:
        """Serve the waiting polls until cancelled. A process that gets only hooks says nothing of agents' reach."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._watch_commands())
            tasks.create_task(self._recheck_loop())
            tasks.create_task(self._heartbeat_loop(takes_polls))
            if takes_polls:
                tasks.create_task(_expire_pauses())

    async def _heartbeat_loop(self, takes_polls: bool) -> None:
        """Note that agents can be heard, and that those whose polls are held are alive."""
        while True:
            now = time.monotonic()
            held = [poll for poll in self._waiting if now - poll.heard_at >= HEARTBEAT_SECONDS]
            # Through the polls' own pool: while that has no connection to give, no poll is heard either.
            with suppress(psycopg.Error):  # The gap that this leaves is the record of the outage.
                async with self._pool.connection() as connection:
                    await heartbeats.hear(connection, [poll.heard for poll in held])
                    if takes_polls:
                        await heartbeats.tick(connection)
                for poll in held:
                    poll.heard_at = now
            await asyncio.sleep(RECHECK_SECONDS)

    async def _recheck_loop(self) -> None:
        """Look for all that is due. That takes long for a fleet, so a NOTIFY must not wait for it."""
        while True:
            with suppress(psycopg.Error):  # `_watch_commands` reports an outage.
                async with self._pool.connection() as connection:
                    [newest] = await (await connection.execute(_NEWEST)).fetchall()
                    await _answer(connection, list(self._waiting))
                    self._rechecked = newest["id"]
            await asyncio.sleep(RECHECK_SECONDS)

    async def _watch_commands(self) -> None:
        """On each NOTIFY, look for the few commands since the last recheck."""
        while True:
            try:
                async with await db.connect() as connection:
                    while True:
                        await connection.execute(f"LISTEN {commanding.CHANNEL}")  # Again, to find out if it is lost.
                        while [_ async for _ in connection.notifies(timeout=RECHECK_SECONDS, stop_after=1)]:
                            self._hurry.set()
                            await _answer(connection, list(self._waiting), after=self._rechecked)
            except psycopg.Error as error:
                logger.warning("Cannot watch for commands: %s", str(error).partition("\n")[0])
                await asyncio.sleep(RECHECK_SECONDS)


async def _expire_pauses() -> None:
    """Here and not in a worker, because a halt must need only the web process and Postgres."""
    while True:
        await asyncio.sleep(RECHECK_SECONDS)
        with suppress(DatabaseError):  # `_watch_commands` reports an outage, and the next round catches up.
            await database_sync_to_async(commanding.expire_pauses, thread_sensitive=False)()


async def _acknowledge(connection: db.Connection, polls: list[Poll]) -> None:
    await heartbeats.hear(connection, [poll.heard for poll in polls])
    await receipts.record(connection, {one for poll in polls for one in poll.list_receipts()})


async def _answer(connection: db.Connection, polls: list[Poll], after: int | None = None) -> None:
    if not polls:
        return
    read_at = time.monotonic()
    # In this order, a halt comes with the blocks of its commit, and a key hears of nothing later than its revocation.
    async with connection.pipeline():
        found = await (
            connection.execute(_COVERED, _names(polls)) if after is None else connection.execute(_NEWER, [after])
        )
        blocks = await connection.execute(_BLOCKS)
        polls = await _end_revoked(connection, polls)
        commands, in_force = await found.fetchall(), await blocks.fetchall()
    _tell_blocks(polls, in_force, read_at)
    if commands:
        _tell_commands(polls, commands, are_all=after is None)


def _names(polls: list[Poll]) -> dict[str, list[int] | list[str]]:
    listed = {(poll.project_pk, name) for poll in polls for name in poll.traces}
    return {
        "projects": [project_pk for project_pk, _ in listed],
        "traces": [name for _, name in listed],
        "clients": [poll.client.id for poll in polls if poll.client],
    }


async def _end_revoked(connection: db.Connection, polls: list[Poll]) -> list[Poll]:
    """A key is checked when its poll arrives, and may be revoked while that waits. Returns the other polls."""
    revoked = await keys.revoked_among({poll.key_digest for poll in polls if poll.key_digest}, connection)
    for poll in polls:
        if poll.key_digest in revoked:
            poll.is_revoked = True
            poll.answered.set()
    return [poll for poll in polls if not poll.is_revoked]


def _tell_blocks(polls: list[Poll], rows: list[DictRow], read_at: float) -> None:
    blocks = defaultdict(list)
    for block in rows:
        blocks[block.pop("project_id")].append(block)
    in_force = {pk: InForce(blocks[pk]) for pk in {poll.project_pk for poll in polls}}
    for poll in polls:
        poll.learn(in_force[poll.project_pk], read_at)


def _tell_commands(polls: list[Poll], commands: list[DictRow], are_all: bool) -> None:
    by_trace, by_client = defaultdict(list), defaultdict(list)
    for command in commands:
        by_trace[command["trace_id"]].append(command)
        for client in command["client_ids"]:
            by_client[client].append(command)
    traces = by_trace.keys()
    for poll in polls:
        of_sender = by_client.get(poll.client.id, ()) if poll.client else ()
        if not of_sender and traces.isdisjoint(poll.traces):
            continue
        due = {
            (command["id"], command["trace_id"]): command
            for command in chain(of_sender, *(by_trace.get(trace_id, ()) for trace_id in poll.traces))
            if command["project_id"] == poll.project_pk and poll.is_due(command)  # Another may have the same ids.
        }
        if due:
            if are_all or not poll.due:  # The newer ones must not overtake those that are due already.
                poll.due = [due[key] for key in sorted(due)]
            poll.answered.set()
