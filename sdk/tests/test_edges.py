"""What a stop looks like from a pool, and from work that outlives its block."""

import asyncio
import contextlib
from multiprocessing.pool import ThreadPool

import pytest

import loopwatch_sdk as loopwatch
from loopwatch_sdk._errors import Stop


@loopwatch.tool
def echo(value):
    return value


def test_a_thread_pool_survives_a_stop():
    with ThreadPool(1) as pool:
        with pytest.raises(loopwatch.LimitExceeded) as raised, loopwatch.trace(max_steps=2):
            pool.map_async(loopwatch.carry(echo), range(6), 1).get(20)
        assert isinstance(raised.value.__cause__, loopwatch.LimitExceeded)


def test_a_consensus_reached_in_a_thread_is_no_failure(server):
    with ThreadPool(1) as pool, loopwatch.trace(consensus=1) as run:
        pool.apply_async(loopwatch.carry(run.message), ["Done."], {"final": True}).get(20)

    assert server.of("end")[0]["status"] == "completed"


def test_carry_within_the_block_does_not_soften_a_stop():
    with pytest.raises(loopwatch.LimitExceeded), loopwatch.trace(max_steps=0), pytest.raises(Stop):
        loopwatch.carry(echo)(1)


def test_another_runs_stop_does_not_leave_a_block():
    with pytest.raises(loopwatch.Halted), loopwatch.trace():
        raise Stop("elsewhere")


def test_a_forked_pool_survives_a_stop_and_serves_later_traces(server, python):
    done = python("""
        import multiprocessing
        echo = loopwatch.tool(str)

        def bare(parent):
            return echo("bare")

        def traced(parent):
            with loopwatch.trace("job", parent_trace_id=parent):
                return echo("ok")

        def attempt(job, parent):
            try:
                print(pool.apply_async(job, [parent]).get(20))
            except loopwatch.Halted as halt:
                print(halt.trace_id)

        with loopwatch.trace(trace_id="first", max_steps=0):
            pool = multiprocessing.get_context("fork").Pool(1)
            for job in (bare, bare, traced):
                attempt(job, "first")
        attempt(traced, "second")
        pool.terminate()
    """)

    assert done.stdout.split() == ["first", "first", "first", "ok"], done.stderr


def outlive(work, stop=lambda run: run.message("Done.", final=True), **guards):
    """What `work` returns or raises in a task that starts once its trace has stopped."""

    async def orphan():
        try:
            return work()
        except BaseException as error:
            return error

    async def main():
        with contextlib.suppress(loopwatch.Halted), loopwatch.trace(**guards) as run:
            task = asyncio.create_task(orphan())
            stop(run)
        return await task

    return asyncio.run(main())


@pytest.mark.parametrize("guard", [{"consensus": 1}, {"max_steps": 0}])
def test_a_task_that_outlives_a_guard_gets_an_ordinary_error_but_cannot_retry(guard):
    def retry():
        for _ in range(2):
            with contextlib.suppress(Exception):
                echo(1)

    assert isinstance(outlive(lambda: echo(1), **guard), loopwatch.Halted)
    assert isinstance(outlive(retry, **guard), Stop)


def test_a_task_that_outlives_a_halt_gets_no_retry(server):
    assert isinstance(outlive(lambda: echo(1), lambda run: server.command(run.trace_id, "halt")), Stop)


def test_a_new_trace_may_follow_a_consensus_but_not_a_cap():
    follow_up = loopwatch.trace(lambda: echo("ran"))

    assert outlive(follow_up, consensus=1) == "ran"
    assert isinstance(outlive(follow_up, max_steps=0), loopwatch.LimitExceeded)
