import dataclasses
import os
import subprocess

import pytest

from tests.frameworks.conformance import ANSWER, Conformance, brief, helpful
from tests.frameworks.host import HERE, PATIENCE, Held, python_of
from tests.support.events import new_id
from tests.support.model_server import ModelServer, Reply
from tests.support.waiting import until


class TestOpenAI3(Conformance):
    module = "with_openai"
    framework = "openai"
    forms = (
        "run",
        "run_async",
        "run_stream",
        "run_async_stream_in_new_tasks",
        "run_raw_parse_trimmed",
        "run_responses",
        "run_stored_responses_stream",
    )
    has_cap = False

    def test_a_raising_tool_is_recorded_and_handled_as_ever(self, host):
        """OpenAI's formats do not mark a failure, so it is the result that the model was shown."""
        explode = Reply(tools=[("search", {"query": "explode"})])
        run = host.start("run", lambda call: explode if call.number == 1 else ANSWER, cap=50)
        assert (run.finish(), run.analysed()["status"]) == ({"returned": ANSWER}, "completed")
        assert [call["result"] for call in run.events("tool")] == ["Error: the order book is locked"]

    @pytest.mark.parametrize("rejects", [False, True])
    def test_asking_for_a_streams_usage_does_not_show(self, host, rejects):
        def model(call):
            return Reply("unknown field", status=400) if rejects and "stream_options" in call.request else ANSWER

        run = host.start("chunks", model, joined=True)
        assert run.finish() == {"returned": [["Stream", 1, 1]] * 2}
        assert len(run.model.calls) == (3 if rejects else 2)
        assert run.analysed()["llm_calls"] == 2
        assert run.analysed()["output_tokens"] == (0 if rejects else run.model.output_tokens)

    def test_a_stream_that_is_closed_or_dropped_ends_its_call(self, host):
        run = host.start("leave_streams", lambda call: ANSWER, joined=True)
        assert run.finish() == {"returned": [1, 2, 3]}
        assert [call.get("error") for call in run.events("llm")] == [None] * 3

    def test_a_failing_call_fails_its_trace(self, host):
        run = host.start("run", lambda call: Reply("no such key", status=401), cap=50)
        assert (run.finish()["raised"], run.analysed()["status"]) == ("AuthenticationError", "failed")
        assert ["no such key" in call["error"] for call in run.events("llm")] == [True]

    def test_a_reply_that_does_not_parse_is_still_paid_for(self, host):
        run = host.start("parse_order", lambda call: "{}", joined=True)
        assert run.finish()["raised"] == "ValidationError"
        assert run.analysed()["output_tokens"] == run.model.output_tokens > 0

    @pytest.mark.parametrize(("function", "arguments"), [("run_async", {"cap": 50}), ("run_in_a_frameworks_call", {})])
    def test_a_halt_stops_the_clients_own_retries(self, host, function, arguments):
        model = Held(lambda call: Reply("overloaded", status=503), 1)
        run = host.start(function, model, **arguments)
        model.wait_for(run)
        run.command("halt", reason="enough")
        model.released.set()
        assert (run.finish(), len(run.model.calls)) == ({"halted": "enough"}, 1)

    def test_a_frameworks_call_is_left_to_its_adapter(self, host):
        run = host.start("run_in_a_frameworks_call", lambda call: ANSWER)
        assert run.finish() == {"returned": ANSWER}
        assert ([call["model"] for call in run.events("llm")], run.events("message")) == (["theirs"], [])

    def test_what_the_host_also_reports_counts_once(self, host):
        run = host.start("run_and_report_by_hand", helpful)
        assert run.finish() == {"returned": None}
        assert [call["model"] for call in run.events("llm")] == ["gpt-4o", "gpt-4o", "another-model"]
        assert [call["tool"] for call in run.events("tool")] == ["look_up", "look_up"]
        assert [message["content"] for message in run.events("message")] == ["Where is my order?", ANSWER]

    @pytest.mark.parametrize("style", ["growing", "trimmed", "reworded", "scratchpad"])
    def test_a_loop_without_tool_calls_is_one_trace(self, host, style):
        run = host.start("run_as_text", lambda call: "Search." if call.number <= 3 else ANSWER, style=style)
        assert (run.finish(), run.analysed()["llm_calls"]) == ({"returned": ANSWER}, 4)
        said = [(message["content"], message.get("role")) for message in run.events("message")]
        assert said == [("Where is my order?", "human"), *[("Search.", None), ("Nothing.", None)] * 3, (ANSWER, None)]

    def test_a_loop_that_swallows_the_halt_is_flagged_and_stops(self, host):
        model = Held(lambda call: "Search the order book for the parcel.", 8)
        run = host.start("run_as_text", model, style="growing", swallows=True)
        model.wait_for(run)
        until(lambda: "looping" in [finding["level"] for finding in run.trace()["findings"]])
        run.command("halt")
        model.released.set()
        assert (run.finish()["raised"], len(run.model.calls), run.analysed()["status"]) == ("Stop", 8, "halted")

    def test_one_off_calls_stay_apart_and_push_out_no_loop(self, host):
        def model(call):
            return brief(dataclasses.replace(call, number=call.number // 5)) if "tools" in call.request else ANSWER

        run = host.start("one_off_calls_around_a_loop", model)
        assert run.finish() == {"returned": True}
        until(lambda: all(trace["status"] == "completed" for trace in run.traces()))
        assert sorted(trace["llm_calls"] for trace in run.traces()) == [1] * 12 + [3]

    def test_with_no_edit_a_trace_ends_with_its_program(self, stack):
        with ModelServer(helpful) as model:
            workflow = new_id("example")
            environ = {**os.environ, **stack.env, **model.env, "LOOPWATCH_WORKFLOW": workflow}
            argv = [python_of(self.environment), "-m", "loopwatch_sdk", HERE.parents[1] / "examples" / "openai_loop.py"]
            done = subprocess.run(argv, env=environ, capture_output=True, text=True, timeout=PATIENCE)
        assert (done.returncode, done.stdout) == (0, f"{ANSWER}\n"), done.stderr
        [trace] = stack.request("GET", f"/api/v1/traces?workflow={workflow}", key=stack.operator_key).json()["items"]
        assert (trace["status"], trace["llm_calls"], trace["tool_calls"]) == ("completed", 2, 2)


class TestOpenAI2(TestOpenAI3):
    environment = "classic"
