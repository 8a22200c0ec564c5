"""The gateway under `up`: a process of its own on the server's port, with the real Python clients."""

import json
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psutil
import pytest
import urllib3

from tests.api.gateway.support import searching
from tests.faults import harm
from tests.frameworks.host import NO_TELEMETRY, python_of
from tests.stack.checks import alive, assert_works
from tests.support.events import message
from tests.support.model_server import ModelServer
from tests.support.waiting import until

PATH = "/gateway/my_model/v1/chat/completions"
ASKED = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}


@pytest.fixture(scope="module")
def model():
    with ModelServer(searching, delay=0.05) as server:
        yield server


@pytest.fixture(scope="module")
def stack(make_module_stack, model):
    url = model.url.removesuffix("/v1")
    return make_module_stack(environ={"LOOPWATCH_GATEWAY_MY_MODEL_URL": url, "LOOPWATCH_GATEWAY_MY_MODEL_KEY": "key"})


def test_the_python_clients_loop_are_flagged_and_stop_at_a_halt(stack, model):
    base = f"{stack.url}/gateway/my_model"
    environ = {"OPENAI_BASE_URL": f"{base}/v1", "ANTHROPIC_BASE_URL": base, **NO_TELEMETRY}
    environ |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), stack.agent_key)
    argv = [python_of("current"), Path(__file__).with_name("looping_clients.py")]

    def halt_the_looping():
        traces = stack.request("GET", "/api/v1/traces?status=running", stack.operator_key).json()["items"]
        for trace in traces:
            if any(finding["level"] == "looping" for finding in trace["findings"]):
                stack.act(trace["trace_id"], "halt", reason="Enough.")
        return program.poll() is not None

    with subprocess.Popen(argv, env=environ, stdout=subprocess.PIPE, text=True) as program:
        try:
            until(halt_the_looping, timeout=120)
        finally:
            program.kill()
        outcomes = json.loads(program.stdout.read())
    assert len(outcomes) == 6 and len(model.calls) == sum(outcome["answered"] for outcome in outcomes)
    for outcome in outcomes:
        trace = stack.trace(outcome["trace_id"])
        assert "loopwatch_halted" in outcome["error"] and "Enough." in outcome["error"] and outcome["retries"] == "0"
        assert (trace["status"], trace["llm_calls"]) == ("halted", outcome["answered"])
        assert trace["tool_calls"] == outcome["answered"] - 1 and trace["cost_usd"] > 0


def test_one_connection_serves_both_processes_in_turn(stack):
    large = {**ASKED, "messages": [{"role": "user", "content": "word " * 400_000}]}
    connection = urllib3.connection.HTTPConnection("127.0.0.1", stack.port, timeout=30)
    for path, body in [(PATH, large), ("/api/v1/events", {"events": [message("shared")]}), (PATH, ASKED)] * 2:
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {stack.agent_key}"})
        assert connection.getresponse().status == 200
    with socket.create_connection(("127.0.0.1", stack.port), timeout=30) as slow:
        slow.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in b"GET /gateway/ HTTP/1.1\r\nHost: x\r\n\r\n":
            slow.send(bytes([byte]))
        assert slow.recv(100).startswith(b"HTTP/1.1 200")


def test_events_on_the_gateways_connection_are_not_refused_for_good_while_the_web_part_is_down(stack):
    with closing(urllib3.connection.HTTPConnection("127.0.0.1", stack.port, timeout=30)) as connection:
        connection.request("GET", "/gateway/")
        assert connection.getresponse().status == 200
        family = harm.family(stack, "web")
        with harm.down(stack, "web"), pytest.raises(ConnectionError):
            until(lambda: not alive(family))
            connection.request("POST", "/api/v1/events")
            connection.getresponse()
    assert_works(stack)


def test_neither_process_needs_the_other(stack):
    gateway, web = (psutil.Process(stack.pid_of(name)) for name in ("gateway", "web"))
    own = urllib3.PoolManager(headers={"Authorization": f"Bearer {stack.agent_key}"}, retries=False, timeout=30)
    trace_id = own.request("POST", stack.url + PATH, json=ASKED).headers["X-Loopwatch-Trace"]
    until(lambda: stack.trace(trace_id))
    web.suspend()
    try:
        assert own.request("POST", stack.url + PATH, json=ASKED).status == 200
    finally:
        web.resume()
    with ThreadPoolExecutor() as threads:
        gateway.suspend()
        try:
            waiting = threads.submit(stack.request, "POST", PATH, stack.agent_key, ASKED)
            assert stack.act(trace_id, "halt")["halt"] and stack.poll(traces=[trace_id])["commands"]
        finally:
            gateway.resume()
        assert waiting.result().status == 200


@pytest.mark.parametrize("part", ["broker", "postgres"])
def test_calls_go_through_and_a_halt_holds_while_a_server_is_frozen(stack, part):
    def status(name):
        return stack.request(
            "POST", PATH, stack.agent_key, ASKED, headers={"X-Loopwatch-Trace": f"{part}-{name}"}
        ).status

    assert status("halted") == 200
    until(lambda: stack.trace(f"{part}-halted"))
    stack.act(f"{part}-halted", "halt")
    assert status("halted") == 400
    with ExitStack() as frozen:
        for process in harm.family(stack, part):
            frozen.enter_context(harm.frozen(process.pid))
        assert [status(name) for name in ("healthy", "halted") * 3] == [200, 400] * 3
    until(lambda: (stack.trace(f"{part}-healthy") or {}).get("llm_calls") == 3, timeout=60)


def test_a_gateway_that_dies_is_answered_for_until_it_is_back(stack):
    def status():
        return urllib3.PoolManager(retries=False).request("GET", f"{stack.url}/gateway/").status

    os.kill(pid := stack.pid_of("gateway"), signal.SIGKILL)
    until(lambda: stack.pid_of("gateway") != pid)
    assert status() in (200, 503)
    until(lambda: status() == 200, timeout=120)
    assert "Traceback" not in stack.output
