"""Functions whose kind is hidden by a plain decorator."""

import asyncio
import functools
import gc

import pytest

import loopwatch_sdk as loopwatch


def plain(function):
    return functools.wraps(function)(lambda *args: function(*args))


@loopwatch.tool
@plain
async def fetch(number):
    await asyncio.sleep(0)
    return number


def test_a_coroutine_is_watched_to_its_end(server):
    @loopwatch.trace(max_steps=3)
    @plain
    async def agent():
        for number in range(20):
            await fetch(number)

    coroutine = agent()
    assert loopwatch.current_run() is None
    with pytest.raises(loopwatch.LimitExceeded):
        asyncio.run(coroutine)

    assert [call["result"] for call in server.of("tool")] == [0, 1, 2]
    assert server.of("end")[0]["status"] == "cap_hit"


def test_generators_are_watched_to_their_end(server):
    @loopwatch.tool
    @plain
    def letters():
        yield from "ab"

    @loopwatch.trace
    @plain
    async def stream():
        for letter in letters():
            yield letter

    async def main():
        return [(letter, loopwatch.current_run()) async for letter in stream()]

    assert asyncio.run(main()) == [("a", None), ("b", None)]
    call, end = server.of("tool", "end")
    assert (call["result"], end["status"]) == (["a", "b"], "completed")


def test_a_decorator_that_runs_the_coroutine_itself_stays_sync():
    run_now = functools.wraps(fetch)(lambda number: asyncio.run(fetch(number)))

    assert loopwatch.trace(run_now)(7) == 7


def test_a_coroutine_that_never_starts_still_ends_its_trace(server):
    with pytest.warns(RuntimeWarning, match="never awaited"):
        loopwatch.trace(plain(asyncio.sleep))(0).close()
        gc.collect()

    assert server.of("end")[0]["status"] == "failed"
