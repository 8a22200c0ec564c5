"""Blocks and interruption, between the real server and fresh processes that use real frameworks."""

import json
import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.frameworks.host import NO_TELEMETRY, PATIENCE, python_of
from tests.support.events import new_id
from tests.support.model_server import ModelServer, Reply
from tests.support.waiting import until


@pytest.fixture
def workflow():
    return new_id("intervened")


@pytest.fixture
def model():
    with ModelServer(lambda call: Reply(tools=[("search", {"query": "order"})])) as server:
        yield server


@pytest.fixture
def launch(stack, model, workflow):
    with ExitStack() as cleanup:

        def launch(*forms):
            own = {"LOOPWATCH_WORKFLOW": workflow, "LOOPWATCH_INTERRUPT": "true"}
            argv = [python_of("current"), Path(__file__).with_name("hung_agent.py"), model.url, *forms]
            environ = {**os.environ, **stack.env, **NO_TELEMETRY, **own}
            process = cleanup.enter_context(subprocess.Popen(argv, env=environ, stdout=subprocess.PIPE, text=True))
            cleanup.callback(process.kill)
            return process

        yield launch


def traces(stack, workflow):
    return stack.request("GET", f"/api/v1/traces?workflow={workflow}", key=stack.operator_key).json()["items"]


def test_a_fresh_process_is_refused_before_any_model_call(stack, launch, model, workflow):
    block = {"workflow": workflow, "seconds": 900, "reason": "bad deploy"}
    assert stack.request("POST", "/api/v1/blocks", key=stack.operator_key, json=block).json()["id"]
    forms = ["by_hand", "client", "async_client", "graph", "async_graph"]

    output = launch(*forms).communicate(timeout=PATIENCE)[0]

    assert [json.loads(line) for line in output.splitlines()] == [{"halted": "bad deploy"}] * len(forms)
    assert model.calls == []
    until(lambda: [trace["status"] for trace in traces(stack, workflow)] == ["halted"] * len(forms))


def test_a_halt_ends_a_frameworks_hung_tool(stack, launch, model, workflow):
    forms = ["graph", "async_graph"]
    process = launch(*forms)
    for _ in forms:
        assert process.stdout.readline() == "hung\n"
        [trace] = until(lambda: [t for t in traces(stack, workflow) if t["status"] == "running" and not t["halt"]])
        stack.act(trace["trace_id"], "halt", reason="stuck")
        until(lambda trace=trace: stack.trace(trace["trace_id"])["halt"]["stopped_at"])
        assert json.loads(process.stdout.readline()) == {"halted": "stuck"}

    assert process.wait(PATIENCE) == 0
    assert len(model.calls) == len(forms)
