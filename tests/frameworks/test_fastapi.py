"""An agent behind a streaming endpoint, with `instrument()` alone and inside a session's trace."""

import contextlib
import time
from http.client import HTTPConnection, IncompleteRead
from urllib.parse import urlencode

import pytest

from tests.frameworks.conformance import ANSWER, endless, helpful
from tests.frameworks.host import PATIENCE, Held, Host
from tests.support.events import new_id
from tests.support.waiting import until

either_path = pytest.mark.parametrize("path", ["/chat", "/guarded/chat"], ids=["direct", "behind_middleware"])


@pytest.fixture(scope="module")
def host(stack, tmp_path_factory):
    with contextlib.closing(Host(stack, tmp_path_factory.mktemp("fastapi"), "current", "with_fastapi")) as host:
        host.port = host.start("listen").finish()["returned"]
        yield host


class Chat:
    """One client. Its turns share a connection for as long as the server keeps it."""

    def __init__(self, host, framework, session):
        self.host, self.framework, self.session = host, framework, session
        self.connection = HTTPConnection("127.0.0.1", host.port, timeout=PATIENCE)

    def ask(self, script, path="/chat", **options):
        run = self.host.start("expect", script)
        run.finish()
        query = {"framework": self.framework, "url": run.model.url, "session": self.session, **options}
        self.connection.request("GET", f"{path}?{urlencode(query)}")
        response = self.connection.getresponse()
        until(run.traces, PATIENCE)
        return run, response

    def answers_a_turn(self):
        run, response = self.ask(helpful)
        assert response.read().decode() == ANSWER
        trace = run.analysed()
        assert (trace["status"], trace["findings"]) == ("completed", [])
        assert (trace["session_id"] or "", trace["parent_trace_id"] or None) == (self.session, None)
        assert (trace["llm_calls"], trace["tool_calls"], trace["input_tokens"]) == (2, 2, run.model.input_tokens)


@pytest.fixture(params=["pydantic-ai", "langchain"])
def framework(request):
    return request.param


@pytest.fixture(params=["alone", "in_a_session"])
def chat(request, host, framework):
    chat = Chat(host, framework, new_id("session") if request.param == "in_a_session" else "")
    with contextlib.closing(chat.connection):
        yield chat


@either_path
def test_a_client_that_leaves_during_a_model_call_ends_the_trace(chat, path):
    model = Held(endless, 2)
    run, _ = chat.ask(model, path)
    assert model.reached.wait(PATIENCE)
    chat.connection.close()

    assert run.analysed()["status"] != "running"  # With the model's answer still held.
    model.released.set()
    chat.answers_a_turn()
    assert (len(run.model.calls), run.analysed()["llm_calls"]) == (2, 2)


@either_path
def test_a_client_that_stops_reading_and_leaves_ends_the_trace(chat, path):
    run, response = chat.ask(lambda call: "Still on its way. " * 1000, path, copies=10_000)
    response.read(1)
    time.sleep(0.3)  # The socket fills, so the endpoint's generator is left at a `yield`.
    assert run.trace()["status"] == "running"
    chat.connection.close()

    assert run.analysed()["status"] != "running"
    assert len(run.model.calls) == 1
    chat.answers_a_turn()


@pytest.mark.parametrize("explains", [True, False], ids=["caught", "uncaught"])
def test_a_halt_ends_the_response_and_the_next_turn_works(chat, explains):
    model = Held(endless, 2)
    run, response = chat.ask(model, explains=explains)
    assert model.reached.wait(PATIENCE)
    run.command("halt", reason="enough")
    model.released.set()

    if explains:
        assert response.read() == b"Stopped: enough"
    else:
        with pytest.raises(IncompleteRead):  # As after any other exception in a stream.
            response.read()
        chat.connection.close()
    assert run.analysed()["status"] == "halted"
    chat.answers_a_turn()
    assert len(run.model.calls) == 2
