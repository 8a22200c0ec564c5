from tests.frameworks.conformance import ANSWER, Conformance
from tests.support.model_server import Reply


class TestCrewAI(Conformance):
    environment = "classic"
    module = "with_crewai"
    framework = "crewai"
    forms = ("run", "run_async", "run_in_a_thread", "run_stream", "run_async_task", "run_lone_agent")

    def test_delegation_is_a_handoff_and_no_tool_call(self, host):
        work = Reply(tools=[("delegate_work_to_coworker", {"coworker": "clerk", "task": "Look.", "context": ""})])
        run = host.start("delegate", lambda call: work if call.number == 1 else ANSWER)
        assert run.finish() == {"returned": ANSWER}
        assert run.analysed()["tool_calls"] == 0
        assert [(event["agent"], event["to"]) for event in run.events("handoff")] == [("support", "clerk")]
        assert [call["agent"] for call in run.events("llm")] == ["support", "clerk", "support"]

    def test_human_input_is_a_wait_for_a_person(self, host):
        run = host.start("review", lambda call: f"Draft {call.number}.")
        assert run.finish() == {"returned": "Draft 2."}
        assert run.analysed()["status"] == "completed"
        assert [wait["on"] for wait in run.events("wait")] == ["llm", "human", "llm", "human"]
        assert ("human", "Shorter.") in [(event.get("role"), event.get("content")) for event in run.events("message")]
