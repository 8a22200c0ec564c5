from tests.frameworks.conformance import ANSWER, Conformance
from tests.support.model_server import Reply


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


class TestOpenAI2(TestOpenAI3):
    environment = "classic"
