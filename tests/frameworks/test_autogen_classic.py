import threading

import pytest

from tests.support.model_server import Reply
from tests.support.waiting import until


@pytest.fixture
def chat(launch):
    return lambda form, model: launch("classic", "classic_chats.py", *form.split(), model=model)


def helpful(call):
    if call.number == 1:
        return Reply(tools=[("look_up", {"order": 7}), ("look_up", {"order": -1}), ("weigh", {"order": 7})])
    return "It has shipped. TERMINATE"


def endless(call):
    if call.request.get("tools"):
        return Reply(tools=[("weigh", {"order": 7})])
    return "coder" if call.request["model"] == "gpt-4o-mini" else "Over to you."


class Held:
    """A model whose third call stays in flight until the test lets it go."""

    def __init__(self, script):
        self.script = script
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self, call):
        if call.number == 3:
            self.reached.set()
            self.released.wait(120)
        return self.script(call)


def halt_and_await_delivery(stack, trace_id):
    stack.act(trace_id, "halt", reason="enough")
    until(lambda: stack.trace(trace_id)["halt"]["delivered_at"])


@pytest.mark.parametrize("form", ["sync stream", "async late", "run joined"])
def test_a_healthy_chat_is_one_trace_with_the_model_servers_counts(chat, form):
    program = chat(form, helpful)

    assert program.finish().strip() == "It has shipped."
    [trace] = program.traces()
    assert (trace["status"], trace["llm_calls"], trace["tool_calls"]) == ("completed", 2, 3)
    assert (trace["input_tokens"], trace["output_tokens"]) == (program.model.input_tokens, program.model.output_tokens)
    assert trace["cost_usd"] > 0
    assert len(program.model.calls) == 2


@pytest.mark.parametrize("form", ["sync", "async", "run", "run joined", "sync group joined", "async group"])
def test_a_halt_reaches_the_caller_before_another_model_call(stack, chat, form):
    model = Held(endless)
    program = chat(form, model)
    trace_id = program.trace_id()
    assert model.reached.wait(120), program.output

    halt_and_await_delivery(stack, trace_id)
    model.released.set()

    assert program.finish() == "halted: enough"
    assert len(program.model.calls) == 3
    [trace] = program.traces()
    assert (trace["status"], trace["llm_calls"]) == ("halted", 3)


@pytest.mark.parametrize("form", ["sync capped", "async group capped"])
def test_the_frameworks_own_limit_is_a_cap_hit(chat, form):
    program = chat(form, endless)

    assert "halted" not in program.finish()
    [trace] = program.traces()
    assert (trace["status"], trace["llm_calls"]) == ("cap_hit", len(program.model.calls))


def test_halting_one_of_two_chats_leaves_the_other_going(stack, chat):
    released = threading.Event()

    def model(call):
        released.wait(120)
        return Reply(tools=[("look_up", {"order": 7})]) if len(call.request["messages"]) < 5 else "Done. TERMINATE"

    program = chat("two", model)
    until(lambda: len(program.model.calls) == 2 and len(program.traces()) == 2, timeout=120)
    halt_and_await_delivery(stack, program.trace_id())
    released.set()

    assert sorted(ending.strip() for ending in program.finish()) == ["Done.", "halted: enough"]
    assert sorted((trace["status"], trace["llm_calls"]) for trace in program.traces()) == [
        ("completed", 3),
        ("halted", 1),
    ]


def test_guidance_is_added_to_a_model_call(stack, chat):
    def model(call):
        return "Gave up. TERMINATE" if call.request["messages"][-1]["content"] == "Give up." else endless(call)

    held = Held(model)
    program = chat("sync", held)
    stack.act(program.trace_id(), "steer", text="Give up.")
    held.released.set()

    assert program.finish().strip() == "Gave up."
