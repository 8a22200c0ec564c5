"""A model provider on loopback: Chat Completions, Responses and Messages. It needs only the standard library."""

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
        self.env.update(ANTHROPIC_BASE_URL=self.url.removesuffix("/v1"), ANTHROPIC_API_KEY=self.env["OPENAI_API_KEY"])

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
            if previous := request.get("thread", {}).get("previous_message_id"):  # A stored thread keeps its tools.
                request.setdefault("tools", self.server.calls[int(previous.removeprefix("msg_")) - 1].request["tools"])
            call = Call(len(self.server.calls) + 1, started_at, request)
            self.server.calls.append(call)
        reply = self.server.script(call)
        reply = Reply(reply) if isinstance(reply, str) else reply
        time.sleep(self.server.delay)
        whole, streamed = _FORMATS[self.path.partition("?")[0].rpartition("/")[2]]
        if reply.status != 200:
            self._answer(reply.status, "application/json", json.dumps({"error": {"message": reply.content}}))
        elif request.get("stream"):
            self._answer(200, "text/event-stream", streamed(call, whole(call, reply)))
        else:
            self._answer(200, "application/json", json.dumps(whole(call, reply)))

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


def _response(call, reply):
    output = []
    if reply.content is not None:
        part = {"type": "output_text", "text": reply.content, "annotations": []}
        output.append({"type": "message", "id": f"msg_{call.number}", "role": "assistant", "content": [part]})
    for index, (name, arguments) in enumerate(reply.tools):
        ids = {"id": f"fc_{call.number}_{index}", "call_id": f"call_{call.number}_{index}"}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)})
    call.input_tokens = len(json.dumps(call.request["input"])) // 4
    call.output_tokens = len(json.dumps(output)) // 4
    return {
        "id": f"resp_{call.number}",
        "object": "response",
        "created_at": int(call.started_at),
        "model": call.request["model"],
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in output],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": call.input_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens": call.output_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": call.input_tokens + call.output_tokens,
        },
    }


def _response_stream(call, response):
    events = [("created", {"response": {**response, "status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(response["output"]):
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        at = {"output_index": index, "item_id": item["id"]}
        events.append(("output_item.added", {"output_index": index, "item": {**item, **empty}}))
        if item["type"] == "message":
            [part], at = item["content"], {**at, "content_index": 0}
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events.append(("output_text.delta", {**at, "delta": part["text"], "logprobs": []}))
            events.append(("output_text.done", {**at, "text": part["text"], "logprobs": []}))
            events.append(("content_part.done", {**at, "part": part}))
        else:
            events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
            events.append(("function_call_arguments.done", {**at, "arguments": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": response}))
    return _named((f"response.{name}", {**data, "sequence_number": n}) for n, (name, data) in enumerate(events))


def _message(call, reply):
    content = [] if reply.content is None else [{"type": "text", "text": reply.content}]
    for index, (name, arguments) in enumerate(reply.tools):
        content.append({"type": "tool_use", "id": f"toolu_{call.number}_{index}", "name": name, "input": arguments})
    call.input_tokens = len(json.dumps(call.request["messages"])) // 4
    call.output_tokens = len(json.dumps(content)) // 4
    cached = call.input_tokens // 2  # This format leaves them out of `input_tokens`.
    return {
        "id": f"msg_{call.number}",
        "type": "message",
        "role": "assistant",
        "model": call.request["model"],
        "content": content,
        "stop_reason": "tool_use" if reply.tools else "end_turn",
        "usage": {
            "input_tokens": call.input_tokens - cached,
            "cache_read_input_tokens": cached,
            "output_tokens": call.output_tokens,
        },
    }


def _message_stream(call, message):
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    events = [("message_start", {"message": opening})]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events.append(("content_block_start", {"index": index, "content_block": {**block, **empty}}))
        events.append(("content_block_delta", {"index": index, "delta": delta}))
        events.append(("content_block_stop", {"index": index}))
    ending = {"delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": call.output_tokens}}
    return _named([*events, ("message_delta", ending), ("message_stop", {})])


def _named(events):
    return "".join(f"event: {name}\ndata: {json.dumps({'type': name, **data})}\n\n" for name, data in events)


_FORMATS = {
    "completions": (_completion, _stream),
    "responses": (_response, _response_stream),
    "messages": (_message, _message_stream),
}
