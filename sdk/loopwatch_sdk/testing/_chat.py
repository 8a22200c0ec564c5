"""A recording as an OpenAI Chat Completions server on loopback."""

import json
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ..integrations._graph_state import STAMP
from ._fixture import Step, arguments, said
from ._stage import Runaway

_NOT_THE_MODEL = ("human", "user", "system", "tool")
_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def is_handing_off(steps: list[Step], offered: set[object]) -> bool:
    """Whether a model that is offered these tools made the handoffs, as against the code around it."""
    transfers = {_transfer(step) for step in steps if step["kind"] == "handoff"}
    return not offered.isdisjoint(transfers - {step.get("tool") for step in steps})


def without_edges(steps: list[Step]) -> list[Step]:
    """With no handoffs that only code made. The calls of a node that never speaks belong to the node before it."""
    speakers = {step.get("agent") for step in steps if step["kind"] == "message"}
    kept, callers = [], {}
    for step in steps:
        if step["kind"] == "handoff" and (not step.get("content") or STAMP.fullmatch(said(step))):
            callers[step.get("to")] = step.get("agent")
        elif step["kind"] == "tool" and (node := step.get("agent")) not in speakers:
            kept.append({**step, "agent": callers.get(node, node), "recorded_as": step})
        else:
            kept.append(step)
    return kept


def _transfer(handoff: Step) -> str:
    return f"transfer_to_{handoff.get('to')}".replace(" ", "_").lower()


def turns_of(steps: list[Step]) -> list[list[Step]]:
    """The steps that each model call brought about."""
    turns: list[list[Step]] = []
    previous = None
    for step in steps:
        if step["kind"] == "message" and (step.get("role") or step.get("agent")) in _NOT_THE_MODEL:
            previous = None
            continue
        if previous and _is_same_turn(previous, step):
            turns[-1].append(step)
        else:
            turns.append([step])
        previous = step
    return turns


def _is_same_turn(previous: Step, step: Step) -> bool:
    if step["kind"] != "tool" or step.get("agent") != previous.get("agent"):
        return False
    if previous["kind"] == "tool":
        return step.get("batch") is not None and step["batch"] == previous.get("batch")
    # Played alone, the words before a call would pass for a final answer and end the loop under test.
    return previous["kind"] == "message" and not previous.get("final")


@contextmanager
def serve(next_turn: Callable[[set[object]], list[Step]]) -> Iterator[str]:
    with _Server(next_turn) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), name="loopwatch-chat-model", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, next_turn: Callable[[set[object]], list[Step]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.next_turn = next_turn

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):  # A runaway is ended in mid-request.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        if not self.path.partition("?")[0].endswith("/chat/completions"):
            self._refuse(404, "The replayed model serves only /chat/completions. Set your client to use that API.")
            return
        try:
            request = json.loads(body)
            offered = {tool.get("function", {}).get("name") for tool in request.get("tools") or ()}
        except (ValueError, AttributeError, TypeError):
            self._refuse(400, "The body is not a Chat Completions request in JSON.")
            return
        try:
            message = _message(self.server.next_turn(offered), offered)
        except Runaway as runaway:
            self._refuse(400, f"The replay has ended this run: {runaway}.")  # Clients do not retry a 400.
        else:
            self._answer(request, message)

    def _answer(self, request: dict[str, Any], message: dict[str, Any]) -> None:
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request.get("model")}
        reason = "tool_calls" if "tool_calls" in message else "stop"
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": reason}
            self._send(200, json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": _NO_TOKENS}))
            return
        for index, call in enumerate(message.get("tool_calls", ())):
            call["index"] = index
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
            {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]},
        ]
        if (request.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": _NO_TOKENS})
        lines = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        self._send(200, "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]), "text/event-stream")

    def _refuse(self, status: int, why: str) -> None:
        self._send(status, json.dumps({"error": {"message": why, "type": "invalid_request_error"}}))

    def _send(self, status: int, text: str, content_type: str = "application/json") -> None:
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The test's output is no place for an access log."""


def _message(turn: list[Step], offered: set[object]) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": None}
    for step in turn:
        transfer = _transfer(step)
        if step["kind"] == "tool" or (step["kind"] == "handoff" and transfer in offered):
            name = step.get("tool") or "tool" if step["kind"] == "tool" else transfer
            function = {"name": name, "arguments": json.dumps(arguments(step))}
            call = {"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        else:
            message["content"] = said(step)
    return message
