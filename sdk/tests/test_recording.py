import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest

import loopwatch_sdk as loopwatch


@loopwatch.tool
def search(query, limit=3):
    return [query] * limit


def test_a_run_is_sent_in_order_with_its_description(server):
    loopwatch.init(version="1.2", environment="staging")
    with loopwatch.trace("support", trace_id="a/b ?中", session_id=7, metadata={"user": 1}, max_steps=9) as run:
        run.message(agent="planner", content="Find it.", to="coder")
        run.llm(model="gpt-4o", input_tokens=900, output_tokens=40)
        assert search("refund", limit=1) == ["refund"]
        run.handoff(agent="coder", to="tester")
        run.wait("human")

    events = server.of()
    assert [event["kind"] for event in events] == ["start", "message", "llm", "wait", "tool", "handoff", "wait", "end"]
    assert {(e["trace_id"], e["workflow"], e["version"], e["environment"], e["session_id"]) for e in events} == {
        ("a/b ?中", "support", "1.2", "staging", "7")
    }
    assert (events[0]["metadata"], events[0]["max_steps"], events[-1]["status"]) == ({"user": 1}, 9, "completed")
    assert (events[4]["args"], events[4]["result"]) == ({"query": "refund", "limit": 1}, ["refund"])
    assert events[3]["call_id"] == events[4]["call_id"]


def test_a_tools_exception_is_recorded_and_passed_on_unchanged(server):
    error = KeyError("order")

    @loopwatch.tool("orders", agent="clerk")
    def fail():
        raise error

    with pytest.raises(KeyError) as raised, loopwatch.trace("shop"):
        fail()

    assert raised.value is error
    call, end = server.of("tool", "end")
    assert (call["tool"], call["agent"], call["error"]) == ("orders", "clerk", "KeyError: 'order'")
    assert (end["status"], end["error"]) == ("failed", "KeyError: 'order'")


def test_a_tool_keeps_its_signature_and_is_silent_outside_a_trace(server):
    assert search("a") == ["a"] * 3
    assert str(inspect.signature(search)) == "(query, limit=3)"
    assert server.of() == []


def test_arguments_are_recorded_as_they_were_passed_and_without_self(server):
    class Stack:
        @loopwatch.tool
        def pop(self, items):
            items.pop()
            return items

    with loopwatch.trace("stack"):
        Stack().pop([1, 2]).clear()

    [call] = server.of("tool")
    assert (call["args"], call["result"]) == ({"items": [1, 2]}, [1])


def test_concurrent_tasks_keep_their_own_traces(server):
    @loopwatch.tool
    async def fetch(owner):
        await asyncio.sleep(0.01)

    @loopwatch.trace
    async def job():
        await asyncio.create_task(fetch(loopwatch.current_run().trace_id))

    async def main():
        await asyncio.gather(job(), job(), job())

    asyncio.run(main())

    calls = server.of("tool")
    assert len({call["trace_id"] for call in calls}) == 3
    assert all(call["args"]["owner"] == call["trace_id"] and call["workflow"] == "job" for call in calls)


def test_carry_takes_the_trace_into_a_pool_and_leaves_nothing_there(server):
    with ThreadPoolExecutor(2) as pool:
        with loopwatch.trace("fan-out") as run:
            list(pool.map(loopwatch.carry(search), "abcd"))
        assert pool.submit(loopwatch.current_run).result() is None

    assert [call["trace_id"] for call in server.of("tool")] == [run.trace_id] * 4


def test_a_nested_trace_is_a_child(server):
    with loopwatch.trace("outer", session_id="s") as outer:
        with loopwatch.trace("inner"):
            pass
        assert loopwatch.current_run() is outer

    child = server.of("start")[1]
    assert (child["parent_trace_id"], child["session_id"]) == (outer.trace_id, "s")


def test_a_traced_generator_keeps_its_run_from_the_consumer(server):
    @loopwatch.tool
    def words():
        yield from "ab"

    @loopwatch.trace("stream")
    def stream():
        yield from words()

    assert [(word, loopwatch.current_run()) for word in stream()] == [("a", None), ("b", None)]
    call, end = server.of("tool", "end")
    assert (call["result"], end["status"]) == (["a", "b"], "completed")


def test_an_async_stream_ends_when_its_consumer_leaves(server):
    @loopwatch.trace("stream")
    async def stream():
        while True:
            yield search("a")

    async def main():
        items = stream()
        await anext(items)
        assert loopwatch.current_run() is None
        await items.aclose()

    asyncio.run(main())
    assert [event["kind"] for event in server.of()] == ["start", "wait", "tool", "end"]


def test_a_wrong_value_costs_only_its_field(server):
    with loopwatch.trace("odd", trace_id="x" * 300, max_steps="many") as run:
        run.llm(model="m", input_tokens="12", output_tokens=-1, cost_usd=float("nan"))

    [call] = server.of("llm")
    assert (call["input_tokens"], len(call["trace_id"])) == (12, 200)
    assert not {"output_tokens", "cost_usd"} & call.keys()
