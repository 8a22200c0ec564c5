import asyncio
import json
import time

import pytest

import loopwatch_sdk as loopwatch


def logged(caplog, level, words=""):
    return [r.getMessage() for r in caplog.records if r.levelname == level and words in r.getMessage()]


def test_the_step_cap_refuses_the_tool_that_would_pass_it(server, caplog):
    done = []
    with pytest.raises(loopwatch.Halted) as raised, loopwatch.trace("cap", trace_id="t", max_steps=3):
        for number in range(9):
            loopwatch.tool(done.append)(number)

    assert (done, raised.value.reason) == ([0, 1, 2], "max_steps")
    payload = json.loads(json.dumps(raised.value.payload))
    assert payload == {"error": "max_steps_exceeded", "trace_id": "t", "max_steps": 3, "steps": 4}
    assert len(logged(caplog, "ERROR", "'t'")) == 1
    assert server.of("end")[0]["status"] == "cap_hit"


def test_the_step_cap_can_grow_and_be_met_exactly():
    with loopwatch.trace("cap", max_steps=1) as run:
        run.message("one")
        run.max_steps += 1
        run.message("two")

    assert run.steps == 2


def test_the_token_budget_counts_children():
    with pytest.raises(loopwatch.LimitExceeded) as raised, loopwatch.trace("budget", max_tokens=100):
        for _ in range(9):
            with loopwatch.trace("child") as child:
                child.llm(input_tokens=40, output_tokens=10)

    assert (raised.value.reason, raised.value.payload["tokens"]) == ("max_tokens", 150)


def test_the_time_budget_trips_at_a_checkpoint():
    with pytest.raises(loopwatch.LimitExceeded, match="max_seconds"), loopwatch.trace(max_seconds=0.05) as run:
        time.sleep(0.1)
        run.checkpoint()


def test_the_breaker_finds_repeats_between_other_steps():
    with pytest.raises(loopwatch.LimitExceeded, match="max_repeats"), loopwatch.trace(max_repeats=2) as run:
        for number in range(9):
            run.tool("search", {"a": 1, "b": 2} if number % 2 else {"b": 2, "a": 1}, [])
            run.message(f"Attempt {number}")

    assert run.steps == 5


def test_the_breaker_spares_calls_whose_result_moves_on():
    long = "x" * 300_000
    with loopwatch.trace(max_repeats=1) as run:
        for result in (-1, -2, 1, True, f"{long}.a{long}", f"{long}.b{long}"):
            run.tool("poll", None, result)

    assert run.steps == 6


def test_consensus_leaves_the_block_quietly(server):
    with loopwatch.trace("debate", consensus=2) as run:
        for agent in "aabc":
            run.message("Agreed.", agent=agent, final=True)

    assert (run.steps, server.of("end")[0]["status"]) == (3, "completed")


def test_a_repeat_is_one_warning_with_the_guards_off(caplog):
    with loopwatch.trace("echo") as run:
        for _ in range(50):
            run.message("Again.", agent="echo")

    assert len(logged(caplog, "WARNING", run.trace_id)) == 1


def test_the_step_cap_counts_calls_in_flight():
    started = []

    @loopwatch.tool
    async def fetch(number):
        started.append(number)
        await asyncio.sleep(0)

    @loopwatch.trace(max_steps=3)
    async def fan_out(calls):
        await asyncio.gather(*map(fetch, range(calls)))

    asyncio.run(fan_out(3))
    with pytest.raises(loopwatch.LimitExceeded):
        asyncio.run(fan_out(50))

    assert started == [0, 1, 2] * 2
