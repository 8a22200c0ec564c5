import json
import os

import cramjam
import pytest

from monitor.formats.logs import files
from tests.offline.logs import assert_stored_once_as_it_grows, at, counts, load, of, write

PARENT, CHILD = "019a0000-0000-7000-8000-000000000000", "019b0000-0000-7000-8000-000000000000"
CONTEXT = ("turn_context", {"model": "gpt-5"})
COMPLETE = ("event_msg", {"type": "task_complete"})


def rollout(lines, start=0, step=1, **meta):
    return stamped([("session_meta", {"id": PARENT, **meta}), *lines], start, step)


def stamped(lines, start, step=1):
    return [{"timestamp": at(start + n * step), "type": kind, "payload": one} for n, (kind, one) in enumerate(lines)]


def item(kind, **fields):
    return "response_item", {"type": kind, **fields}


def say(role, *texts):
    return item("message", role=role, content=[{"type": "input_text", "text": text} for text in texts])


def call(call_id):
    return item("function_call", name="shell", arguments='{"cmd": "make"}', call_id=call_id)


def output(call_id, text="fine"):
    return item("function_call_output", call_id=call_id, output=text)


def tokens(number):
    return {"input_tokens": number, "cached_input_tokens": number // 2, "output_tokens": number // 10}


def count(total, last=None):
    info = {"total_token_usage": tokens(total), "last_token_usage": last and tokens(last)}
    return "event_msg", {"type": "token_count", "info": info}


def record(last):
    return "token_usage_record", {"response_id": f"r{last}", "usage": tokens(last)}


DONE = say("assistant", "Done.")
ORDERS = {
    "after the output": [call("a"), output("a"), count(100, 100), DONE, count(300, 200)],
    "before the output": [call("a"), count(100, 100), output("a"), DONE, count(300, 200)],
    "ahead of the reply": [count(100, 100), call("a"), output("a"), count(300, 200), DONE],
    "repeated": [call("a"), count(100, 100), output("a"), count(100, 100), DONE, count(300, 200), count(300, 200)],
    "only totals": [call("a"), output("a"), count(100), DONE, count(300)],
    "with records": [call("a"), record(100), output("a"), count(100, 100), DONE, record(200), count(300, 200)],
    "records last": [call("a"), count(100, 100), record(100), output("a"), DONE, count(300, 200), record(200)],
}
TURN = [CONTEXT, say("user", "Build."), *ORDERS["after the output"], COMPLETE]


@pytest.fixture
def thread(tmp_path):
    def read(lines):
        traces, notes = load(write(tmp_path / "rollout.jsonl", rollout(lines)))
        assert notes == []
        return traces[PARENT]

    return read


@pytest.mark.parametrize("order", ORDERS)
def test_cumulative_counts_give_each_call_its_own_tokens(thread, tmp_path, order):
    lines = [CONTEXT, say("user", "Build."), ("event_msg", {"type": "token_count", "info": None}), *ORDERS[order]]
    events = thread([*lines, COMPLETE])
    calls = [(call.model, call.input_tokens, call.cached_tokens) for call in of(events, "llm")]
    assert (calls, events[-1].status) == ([("gpt-5", 100, 50), ("gpt-5", 200, 100)], "completed")
    assert_stored_once_as_it_grows(tmp_path / "rollout.jsonl", rollout([*lines, COMPLETE]))


def test_replies_with_no_counts_are_calls_of_unknown_size(thread):
    calls = of(thread([call("a"), output("a"), call("b"), output("b")]), "llm")
    assert [call.input_tokens for call in calls] == [None, None]


def test_parallel_and_custom_calls(thread):
    patch = item("custom_tool_call", name="apply_patch", input="*** Begin Patch", call_id="b")
    events = thread(
        [
            item("reasoning"),
            call("a"),
            patch,
            item("custom_tool_call_output", call_id="b", output="ok"),
            output("a"),
            count(100, 100),
        ]
    )
    first, second = of(events, "tool")
    assert (counts(events), first.args, second.args) == ((1, 2, 100), "*** Begin Patch", {"cmd": "make"})
    assert first.batch == second.batch is not None


@pytest.mark.parametrize(
    ("code", "expected"), [(0, ("No rule", None)), (2, (None, "Exit code 2\nNo rule"))], ids=["passed", "failed"]
)
def test_an_output_loses_its_timings_and_keeps_its_exit_code(thread, code, expected):
    receipt = json.dumps({"chunk_id": "f3", "wall_time_seconds": 0.2, "exit_code": code, "output": "No rule"})
    wrapped = [
        json.dumps({"output": "No rule", "metadata": {"exit_code": code, "duration_seconds": 0.2}}),
        f"Exit code: {code}\nWall time: 0.2 seconds\nOutput:\nNo rule",
        f"Chunk ID: f3\nWall time: 0.2 seconds\nProcess exited with code {code}\nOutput:\nNo rule",
        [
            {"type": "input_text", "text": text}
            for text in ("Script completed\nWall time 0.1 seconds\nOutput:\n", receipt)
        ],
    ]
    events = thread([line for text in wrapped for line in (call("a"), output("a", text))])
    assert [(event.result, event.error) for event in of(events, "tool")] == [expected] * len(wrapped)


def test_context_echoes_and_compaction_are_no_steps(thread):
    lines = [
        item("additional_tools", role="developer", tools=[]),
        say("developer", "Rules"),
        say("user", "# AGENTS.md instructions for /srv", "<environment_context>x</environment_context>"),
        say("user", "Build."),
        ("event_msg", {"type": "user_message", "message": "Build."}),
        ("compacted", {"message": "So far", "replacement_history": [say("user", "Build.")[1]]}),
        ("something_new", {}),
        say("user", "<subagent_notification>done</subagent_notification>"),
    ]
    assert [event.role for event in of(thread(lines), "message")] == ["human", None]


def test_an_unknown_item_is_named(tmp_path):
    (note,) = load(write(tmp_path / "rollout.jsonl", rollout([*TURN, item("teleport")])))[1]
    assert "teleport" in note


@pytest.mark.parametrize("copying", ["old times", "new times", "with its header", "by ordinal", "by turn", "nothing"])
def test_a_sub_agent_is_a_child_without_what_it_inherited(tmp_path, copying):
    meta = {"id": CHILD, "source": {"subagent": {"thread_spawn": {"parent_thread_id": PARENT}}}}
    own = [("turn_context", {"model": "gpt-5"}), say("user", "Help."), call("b"), output("b"), count(700, 400)]
    if copying == "old times":
        lines = rollout([], 100, **meta) + stamped(TURN, 1) + stamped(own, 100)
    elif copying == "new times":
        lines = rollout(TURN, 100, 0.1, forked_from_id=PARENT, **meta) + stamped(own, 110)
    elif copying == "with its header":
        lines = rollout([("session_meta", {"id": PARENT}), *TURN], 100, 0, **meta) + stamped(own, 110)
    elif copying == "by ordinal":
        lines = rollout(TURN + own, 100, subagent_history_start_ordinal=len(TURN) + 1, **meta)
        lines = [line | {"ordinal": number} for number, line in enumerate(lines)]
    elif copying == "by turn":
        started = ("event_msg", {"type": "task_started", "turn_id": CHILD.replace("-0000-7", "-0001-7")})
        lines = rollout([*TURN, started, *own], 100, 0, forked_from_id=PARENT, **meta)
    else:
        lines = rollout(own, 100, 0, **meta)
    write(tmp_path / "a.jsonl", lines)
    write(tmp_path / "b.jsonl", rollout(TURN))
    traces, notes = load(tmp_path)
    assert (counts(traces[PARENT]), counts(traces[CHILD]), notes) == ((2, 1, 300), (1, 1, 400), [])
    assert {(event.parent_trace_id, event.role) for event in traces[CHILD]} == {(PARENT, None)}


def test_rollouts_joined_in_one_stream_stay_apart(tmp_path):
    traces, _ = load(write(tmp_path / "all", rollout(TURN, 100, id=CHILD) + rollout(TURN)))
    assert [counts(events) for events in traces.values()] == [(2, 1, 300)] * 2


def test_a_packed_rollout_is_read_and_a_damaged_one_is_named(tmp_path):
    plain = write(tmp_path / "rollout.jsonl", rollout(TURN))
    packed = bytes(cramjam.zstd.compress(plain.read_bytes()))
    (tmp_path / "whole.jsonl.zst").write_bytes(packed)
    (tmp_path / "cut.jsonl.zst").write_bytes(packed[:-9])
    assert load(tmp_path / "whole.jsonl.zst") == load(plain)
    traces, (note,) = load(tmp_path)
    assert (counts(traces[PARENT]), "cut.jsonl.zst" in note) == ((2, 1, 300), True)


def test_an_estimate_of_the_context_is_no_model_call(thread):
    estimate = tokens(0) | {"total_tokens": 258_400}
    info = {"total_token_usage": estimate, "last_token_usage": estimate}
    events = thread([*TURN, ("event_msg", {"type": "token_count", "info": info}), DONE, count(50, 50)])
    assert [call.input_tokens for call in of(events, "llm")] == [100, 200, 50]


def test_a_packed_rollout_may_come_through_a_pipe(tmp_path):
    plain = write(tmp_path / "rollout.jsonl", rollout(TURN))
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb") as pipe:
            pipe.write(bytes(cramjam.zstd.compress(plain.read_bytes())))
        with files.open_text(f"/dev/fd/{reading}") as (text, _):
            assert text.read() == plain.read_text()
