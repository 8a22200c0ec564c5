"""The pytest file of a trace, pointed at a real LangChain agent."""

import pytest

from tests.frameworks.host import NO_TELEMETRY, python_of
from tests.support.events import message
from tests.support.exports import analysed, run_pytest, save

AGENT = """
from langchain.agents import create_agent
from langchain.agents.middleware import before_model
from langchain_openai import ChatOpenAI

import loopwatch_sdk

loopwatch_sdk.instrument()


@before_model(can_jump_to=["end"])
def give_up_on_a_repeat(state, runtime):
    results = [message.content for message in state["messages"] if message.type == "tool"]
    return {"jump_to": "end"} if len(results) > len(set(results)) else None


def orchestrate(replay):
    with replay.chat_model() as url:
        model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="none", streaming=streaming)
        agent = create_agent(model, [replay.tool(name) for name in TOOLS], middleware=middleware)
        messages = agent.invoke({"messages": "Where is my order?"})["messages"]
    assert (messages[-2].tool_calls[0]["args"], messages[-1].text) == ({"query": "order 7"}, "No results found.")
"""
CASES = """
@pytest.fixture(autouse=True, params=["looping-plain", "looping-streaming", "fixed-plain", "fixed-streaming"])
def case(request):
    global middleware, streaming
    middleware = [give_up_on_a_repeat] if "fixed" in request.param else []
    streaming = "streaming" in request.param
"""


@pytest.mark.django_db(transaction=True)
def test_it_fails_on_the_looping_agent_and_passes_on_the_fixed_one(tmp_path):
    search = {"kind": "tool", "tool": "search", "args": {"query": "order 7"}, "result": "No results found."}
    lap = [message("t", "Let me search."), {"trace_id": "t", "agent": "assistant", **search}]
    path = save(analysed([message("t", "Where is my order?", role="human"), *lap * 12]), "test", tmp_path)
    done = run_pytest(path, AGENT + CASES, python_of("current"), {**NO_TELEMETRY, "HOME": str(tmp_path)})
    failed = [line for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert "2 failed, 2 passed" in done.stdout, done.stdout + done.stderr
    assert all("[looping-" in line for line in failed)
    assert done.stdout.count("AssertionError: The orchestrator kept going") >= 2
