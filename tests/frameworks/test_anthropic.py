from tests.frameworks.conformance import Conformance, helpful


class TestAnthropic(Conformance):
    module = "with_anthropic"
    framework = "anthropic"
    forms = ("run", "run_async", "run_stream", "run_async_stream", "run_raw_from_an_iterator", "run_tool_runner")
    has_cap = False

    def test_cached_tokens_are_part_of_the_input(self, host):
        run = host.start("run_stream", helpful, cap=50, joined=True)
        run.finish()
        assert [(call["input_tokens"], call["cached_tokens"]) for call in run.events("llm")] == [
            (call.input_tokens, call.input_tokens // 2) for call in run.model.calls
        ]
