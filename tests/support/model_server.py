"""A Chat Completions server on loopback, standing in for a model provider. It needs only the standard library."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Call:
    number: int  # From 1.
    started_at: float  # Unix time
    request: dict
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass
class Reply:
    content: str | None = None
    tools: list = field(default_factory=list)  # Pairs of name and arguments.
    status: int = 200


class ModelServer(ThreadingHTTPServer):
    """`script(call)` returns text or a `Reply`, and may take its time. Use the server as a context manager."""

    def __init__(self, script, delay=0.0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.delay = delay
        self.calls = []
        self.lock = threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "sk-" + "loopback" * 6}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def input_tokens(self):
        return sum(call.input_tokens for call in self.calls)

    @property
    def output_tokens(self):
        return sum(call.output_tokens for call in self.calls)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        started_at = time.time()
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            call = Call(len(self.server.calls) + 1, started_at, request)
            self.server.calls.append(call)
        reply = self.server.script(call)
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(self.server.delay)
        if reply.status != 200:
            self._answer(reply.status, "application/json", json.dumps({"error": {"message": reply.content}}))
        elif request.get("stream"):
            self._answer(200, "text/event-stream", _stream(call, _completion(call, reply)))
        else:
            self._answer(200, "application/json", json.dumps(_completion(call, reply)))

    def _answer(self, status, content_type, text):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass


def _completion(call, reply):
    message = {"role": "assistant", "content": reply.content}
    for index, (name, arguments) in enumerate(reply.tools):
        function = {"name": name, "arguments": json.dumps(arguments)}
        tool_call = {"index": index, "id": f"call_{call.number}_{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(tool_call)
    call.input_tokens = len(json.dumps(call.request["messages"])) // 4
    call.output_tokens = len(json.dumps(message)) // 4
    return {
        "id": f"chatcmpl-{call.number}",
        "object": "chat.completion",
        "created": int(call.started_at),
        "model": call.request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if reply.tools else "stop"}],
        "usage": {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": call.output_tokens,
            "total_tokens": call.input_tokens + call.output_tokens,
        },
    }


def _stream(call, completion):
    [choice] = completion["choices"]
    chunk = {**completion, "object": "chat.completion.chunk", "usage": None}
    chunks = [
        {**chunk, "choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
    ]
    if (call.request.get("stream_options") or {}).get("include_usage"):
        chunks.append({**chunk, "choices": [], "usage": completion["usage"]})
    return "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
