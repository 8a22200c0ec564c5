import asyncio
import contextlib
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import loopwatch_sdk as loopwatch
from loopwatch_sdk import _errors, _interrupt, _stacks

LOOKS = 0.4  # Long enough for several looks at a halted run.


@pytest.fixture(autouse=True)
def opted_in(server, monkeypatch):
    monkeypatch.setenv("LOOPWATCH_INTERRUPT", "true")
    monkeypatch.setattr(_interrupt, "GRACE_SECONDS", 0.05)
    monkeypatch.setattr(_interrupt, "CLEANUP_SECONDS", 60)
    monkeypatch.setattr(_interrupt, "_LOOK_SECONDS", 0.02)


def halt():
    """As the poll does, but at a known point of the test."""
    run = loopwatch.current_run()
    run._orders.stop(_errors.Flag("halted", "stuck", run.trace_id))


def spin():
    halt()
    while True:
        pass


def sleep():
    halt()
    time.sleep(600)


def read():
    near, far = socket.socketpair()
    with near, far:
        halt()
        near.recv(1)


def wait():
    halt()
    threading.Event().wait()


def doze():
    halt()
    while True:
        time.sleep(0.03)


async def await_long():
    halt()
    await asyncio.sleep(600)


async def block_the_loop():
    spin()


async def await_in_a_generator():
    @loopwatch.tool
    async def stream():
        yield await await_long()

    async for _ in stream():
        pass


async def await_tools():
    await asyncio.gather(loopwatch.tool(await_long)(), loopwatch.tool(await_long)())


async def await_a_thread():
    await asyncio.to_thread(loopwatch.tool(spin))


def own_loop():
    asyncio.run(await_long())


def own_loop_with_a_tool():
    asyncio.run(loopwatch.tool(await_long)())


def in_a_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def directly(function):
    return function()


def statuses(server):
    return [end["status"] for end in server.of("end")]


@pytest.mark.parametrize(
    ("place", "hang"),
    [(directly, hang) for hang in (spin, sleep, read, wait, own_loop, own_loop_with_a_tool)]
    + [(in_a_thread, hang) for hang in (spin, doze, own_loop_with_a_tool)],
)
def test_a_hung_thread_ends_as_halted_after_its_cleanup(server, place, hang):
    cleaned = []

    def agent():
        with loopwatch.trace("hung"):
            try:
                hang()
            finally:
                time.sleep(0.1)
                cleaned.append(True)

    with pytest.raises(loopwatch.Halted, match="stuck"):
        place(agent)

    assert (cleaned, statuses(server)) == ([True], ["halted"])


@pytest.mark.parametrize("place", [directly, in_a_thread])
def test_a_loop_that_is_the_whole_block_ends_as_halted(server, place):
    def agent():
        with loopwatch.trace("hung"):
            halt()
            while True:
                pass

    with pytest.raises(loopwatch.Halted):
        place(agent)

    assert statuses(server) == ["halted"]


@pytest.mark.parametrize("place", [directly, in_a_thread])
@pytest.mark.parametrize("hang", [await_long, block_the_loop, await_in_a_generator, await_tools, await_a_thread])
def test_a_hung_task_gets_halted_and_its_neighbour_goes_on(server, place, hang):
    async def neighbour(done):
        async with loopwatch.trace("healthy"):
            while not done.is_set():
                await asyncio.sleep(0)

    async def main():
        done, cleaned = asyncio.Event(), False
        other = asyncio.create_task(neighbour(done))
        with pytest.raises(loopwatch.Halted, match="stuck"):
            async with loopwatch.trace("hung"):
                try:
                    await hang()
                finally:
                    await asyncio.sleep(0.1)
                    cleaned = True
        done.set()
        await other
        assert cleaned
        assert sys.version_info < (3, 11) or asyncio.current_task().cancelling() == 0

    place(lambda: asyncio.run(main()))

    assert statuses(server) == ["halted", "completed"]


def test_an_operators_halt_ends_a_tool_in_a_pool_that_survives(server):
    began = threading.Event()

    @loopwatch.tool
    def busy():
        began.set()
        while True:
            pass

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(loopwatch.Halted, match="too dear"), loopwatch.trace("hung") as run:
            job = pool.submit(loopwatch.carry(busy))
            began.wait()
            server.command(run.trace_id, "halt", "too dear", wait=False)
            job.result()
        assert isinstance(job.exception(30), loopwatch.Halted)
        assert pool.submit(loopwatch.current_run).result(30) is None

    assert server.of("tool")[0]["error"] == "Stopped before it finished"


@pytest.mark.parametrize(
    ("setting", "argument", "is_hit"),
    [(None, None, False), (True, False, False), (True, None, True), (None, True, True)],
)
def test_it_is_off_unless_asked_for(monkeypatch, setting, argument, is_hit):
    monkeypatch.delenv("LOOPWATCH_INTERRUPT")
    loopwatch.init(interrupt=setting)
    slept = False
    with pytest.raises(loopwatch.Halted), loopwatch.trace("slow", interrupt=argument):
        halt()
        time.sleep(600 if is_hit else LOOKS)
        slept = True

    assert slept != is_hit


def test_the_reader_of_a_halted_generator_is_left_alone():
    def steps():
        with loopwatch.trace("stream"):
            halt()
            yield

    async def async_steps():
        async with loopwatch.trace("stream"):
            halt()
            yield

    async def read_slowly():
        stream = async_steps()
        await anext(stream)
        await asyncio.sleep(LOOKS)
        with pytest.raises(loopwatch.Halted):
            await anext(stream)

    asyncio.run(read_slowly())
    stream = steps()
    next(stream)
    time.sleep(LOOKS)
    with pytest.raises(loopwatch.Halted):
        next(stream)


def test_a_strangers_task_on_a_borrowed_loop_is_left_alone():
    async def stranger():
        time.sleep(LOOKS)
        await asyncio.sleep(LOOKS)
        return "done"

    with contextlib.closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(stranger())
        with pytest.raises(loopwatch.Halted), loopwatch.trace("borrower"):
            halt()
            loop.run_until_complete(task)

    assert task.result() == "done"


def test_a_thread_that_has_moved_on_is_not_hit():
    here, thread = sys._getframe(), threading.get_ident()
    region = type("Region", (), {"is_open": True})

    assert not _stacks.raise_in(thread, here, region, RuntimeError)  # The top frame is `raise_in` itself.


def test_the_sdk_is_not_interrupted_at_its_own_work(server):
    class Slow(Exception):
        def __str__(self):
            halt()
            time.sleep(LOOKS)
            return "whole"

    with pytest.raises(loopwatch.Halted), loopwatch.trace("recording") as run:
        run.tool("search", error=Slow())

    assert server.of("tool")[0]["error"] == "Slow: whole"


def test_a_system_call_that_fails_in_another_thread_still_ends_the_trace(server):
    def agent():
        near, far = socket.socketpair()
        near.settimeout(LOOKS)
        with near, far, loopwatch.trace("reader"):
            halt()
            near.recv(1)

    with pytest.raises(loopwatch.Halted if sys.version_info >= (3, 11) else (loopwatch.Halted, _errors.Stop)):
        in_a_thread(agent)

    assert statuses(server) == ["halted"]


def test_cleanup_after_a_checkpoint_gets_its_time_too():
    cleaned = False
    with pytest.raises(loopwatch.Halted), loopwatch.trace("tidy") as run:
        try:
            halt()
            run.checkpoint()
        finally:
            time.sleep(LOOKS)
            cleaned = True

    assert cleaned


def test_a_swallowed_interruption_comes_again_even_through_a_context_manager(monkeypatch):
    monkeypatch.setattr(_interrupt, "CLEANUP_SECONDS", 0.1)

    @contextlib.contextmanager
    def watched():
        with contextlib.ExitStack() as stack:
            yield stack.enter_context(loopwatch.trace("stubborn"))

    with pytest.raises(loopwatch.Halted), watched():
        with contextlib.suppress(BaseException):
            sleep()
        sleep()


@pytest.mark.parametrize("is_halted", [False, True])
def test_the_hosts_own_cancellation_stays_one(server, is_halted):
    @loopwatch.trace("stream")
    async def agent():
        try:
            if is_halted and sys.version_info >= (3, 11):
                await await_long()
        finally:
            asyncio.current_task().cancel()
            await asyncio.sleep(600)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(agent())

    [end] = server.of("end")
    if is_halted and sys.version_info >= (3, 11):
        assert end["status"] == "halted"
    else:
        assert end["status"] == "failed" and "cancelled by its host" in end["error"]
