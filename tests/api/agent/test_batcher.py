import asyncio

import psycopg
import pytest

from api.agent import batcher
from monitor import pipeline
from monitor.core import db
from monitor.core.clients import ClientInfo
from monitor.core.events import Event
from monitor.models import StoredEvent, Trace
from tests.support.ingest import ingest
from tests.support.projects import PROJECT

pytestmark = pytest.mark.django_db(transaction=True)


def said(trace_id, *ids, **fields):
    return [Event(trace_id=trace_id, kind="message", id=str(name), content="hello", **fields) for name in ids]


def play(scene):
    async def run():
        async with db.make_pool(size=4) as pool, await db.connect() as other, asyncio.timeout(60):
            return await scene(batcher.Batcher(pool, PROJECT.pk), other)

    return asyncio.run(run())


def counts():
    return dict(Trace.objects.values_list("trace_id", "events"))


async def until_one_waits_for_a_lock(other):
    while not await (await other.execute("SELECT 1 FROM pg_locks WHERE NOT granted")).fetchone():
        await asyncio.sleep(0.01)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(batcher, "GROUP_WAIT_SECONDS", 60)
    monkeypatch.setattr(batcher, "TURN_WAIT_SECONDS", 60)


def test_requests_that_arrive_together_share_a_commit_and_keep_their_own_counts_and_senders():
    async def scene(door, other):
        stored = await asyncio.gather(
            door.store(said("a", 1, 2, 3), ClientInfo("one")),
            door.store(said("a", 3, 4) + said("b", 1), ClientInfo("two", "host", 7)),
            door.store(said("b", 1), ClientInfo("three")),
        )
        return stored, await (await other.execute("SELECT DISTINCT xmin::text FROM monitor_eventrow")).fetchall()

    stored, transactions = play(scene)
    assert (stored, len(transactions)) == ([3, 2, 0], 1)
    assert dict(Trace.objects.values_list("trace_id", "client_ids")) == {"a": ["one", "two"], "b": ["two"]}
    assert [StoredEvent.decode(e.body).id for e in StoredEvent.objects.order_by("trace", "position")] == list("12341")


def test_a_request_that_postgres_refuses_fails_no_other():
    async def scene(door, _):
        batches = [said("a", 1), said("bad", 1, workflow="\x00"), said("b", 1, 2)]
        return await asyncio.gather(*map(door.store, batches), return_exceptions=True)

    first, bad, last = play(scene)
    assert (first, last, counts()) == (1, 2, {"a": 1, "b": 2})
    assert isinstance(bad, psycopg.DataError)


@pytest.mark.parametrize("size", [1, batcher.SMALL_EVENTS + 1], ids=["small", "large"])
def test_requests_for_a_trace_that_is_held_hold_up_no_other_and_none_is_answered_early(size):
    async def scene(door, other):
        await door.store(said("held", "first"))
        async with other.transaction():
            await other.execute("SELECT FROM monitor_trace FOR UPDATE")
            batches = [said("held", *range(n * size, (n + 1) * size)) for n in range(10)]
            flood = [asyncio.create_task(door.store(batch)) for batch in batches]
            assert await asyncio.gather(door.store(said("small", 1)), door.store(said("large", *range(99)))) == [1, 99]
            assert not any(task.done() for task in flood)
        return await asyncio.gather(*flood)

    assert play(scene) == [size] * 10
    assert counts() == {"held": 1 + 10 * size, "small": 1, "large": 99}


def test_a_sender_that_leaves_costs_the_rest_of_its_group_nothing():
    async def scene(door, _):
        leaves, stays = (asyncio.create_task(door.store(said(name, 1))) for name in ("leaves", "stays"))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        leaves.cancel()
        return await stays, await door.store(said("later", 1))

    assert play(scene) == (1, 1)


def test_a_group_that_loses_its_connection_is_not_stored_again(monkeypatch):
    real = pipeline.ingest

    async def scene(door, other):
        async def commit_and_lose_the_answer(connection, *arguments):
            monkeypatch.setattr(pipeline, "ingest", real)
            await real(connection, *arguments)
            await other.execute("SELECT pg_terminate_backend(%s, 30000)", [connection.info.backend_pid])
            await connection.execute("SELECT")

        monkeypatch.setattr(pipeline, "ingest", commit_and_lose_the_answer)
        with pytest.raises(psycopg.OperationalError):
            await door.store([Event(trace_id="no-id", kind="start")])
        await door.store(said("later", 1))

    play(scene)
    assert counts() == {"no-id": 1, "later": 1}


def test_no_request_waits_for_ever_behind_one_that_is_stuck(monkeypatch):
    monkeypatch.setattr(batcher, "LOCK_WAIT_MS", 0)  # No limit.

    async def scene(door, other):
        await door.store(said("held", 0))
        async with other.transaction():
            await other.execute("SELECT FROM monitor_trace FOR UPDATE")
            stuck = asyncio.create_task(door.store(said("held", 1)))
            await until_one_waits_for_a_lock(other)
            monkeypatch.setattr(batcher, "GROUP_WAIT_SECONDS", 0.01)
            assert await door.store(said("free", 1)) == 1
            monkeypatch.setattr(batcher, "TURN_WAIT_SECONDS", 0.01)
            async with door.turn(["held"]):
                with pytest.raises(psycopg.OperationalError, match="its turn"):
                    await door.store(said("held", 2))
        await stuck

    play(scene)
    assert counts() == {"held": 2, "free": 1}


def test_a_traces_row_is_updated_in_place_and_keeps_what_was_not_read():
    async def scene(_, connection):
        async def size():
            found = await connection.execute("SELECT pg_table_size('monitor_trace') + pg_indexes_size('monitor_trace')")
            return await found.fetchone()

        def batch(**metadata):
            return [Event(trace_id=f"t{n}", kind="start", workflow="w", metadata=metadata) for n in range(5)]

        await ingest(connection, batch(first=True), ClientInfo("c"))
        await connection.execute("UPDATE monitor_trace SET span_memory = '{}'")
        before = await size()
        for _ in range(100):
            await ingest(connection, batch(first=False), ClientInfo("c"))
        assert await size() == before

    play(scene)
    assert list(Trace.objects.values_list("metadata", "span_memory").distinct()) == [({"first": True}, "{}")]
