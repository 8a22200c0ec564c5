"""Reads the JSON of Chat Completions, Responses and Messages into one form."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ._core import prompt_hash

Json = dict[str, Any]
_SYSTEM_ROLES = ("system", "developer")


class Item(NamedTuple):
    """One entry of a history. A call's `text` is its arguments."""

    kind: Literal["system", "user", "assistant", "call", "result"]
    text: str
    id: str = ""
    tool: str = ""
    is_error: bool = False


@dataclass
class Reply:
    """Filled at once, or piece by piece from a stream."""

    id: str | None = None
    model: str | None = None
    error: object = None
    usage: Json = field(default_factory=dict)
    pieces: list[str] = field(default_factory=list)
    calls: dict[object, Item] = field(default_factory=dict)

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def note(self, answer: Json) -> None:
        self.id, self.model = answer.get("id") or self.id, answer.get("model") or self.model
        self.usage.update({name: count for name, count in (answer.get("usage") or {}).items() if count is not None})

    def add(self, items: Iterator[Item]) -> None:
        for item in items:
            if item.kind == "call":
                self.calls[len(self.calls)] = item
            elif item.kind == "assistant":
                self.pieces.append(item.text)

    def extend_call(self, key: object, arguments: str | None, call_id: str | None = None, tool: str = "") -> None:
        call = self.calls.get(key, Item("call", ""))
        self.calls[key] = Item("call", call.text + (arguments or ""), call.id or call_id or "", call.tool or tool)


class Dialect:
    history_field = "messages"
    system_field = ""

    def history(self, request: Json) -> list[Item]:
        system = [Item("system", _text(request[self.system_field]))] if request.get(self.system_field) else []
        return system + [item for entry in self._entries(request) for item in self._items(entry)]

    def guided(self, request: Json, text: str) -> Json:
        entries = self._entries(request)
        at = len(entries) - bool(entries and entries[-1].get("role") == "assistant")  # A prefill must stay last.
        return {**request, self.history_field: [*entries[:at], {"role": "user", "content": text}, *entries[at:]]}

    def read(self, reply: Reply, answer: Json) -> None:
        raise NotImplementedError

    def read_event(self, reply: Reply, event: Json) -> None:
        raise NotImplementedError

    def tokens(self, usage: Json) -> Json:
        raise NotImplementedError

    def _items(self, entry: Json) -> Iterator[Item]:
        raise NotImplementedError

    def _entries(self, request: Json) -> list[Json]:
        entries = request.get(self.history_field) or []
        return [{"role": "user", "content": entries}] if isinstance(entries, str) else list(entries)


class ChatCompletions(Dialect):
    def read(self, reply: Reply, answer: Json) -> None:
        reply.note(answer)
        for choice in (answer.get("choices") or [])[:1]:
            reply.add(self._items({**choice["message"], "role": "assistant"}))

    def read_event(self, reply: Reply, event: Json) -> None:
        reply.note(event)
        reply.error = event.get("error") or reply.error
        for choice in event.get("choices") or []:
            if not choice.get("index"):
                delta = choice.get("delta") or {}
                reply.pieces.append(_text(delta.get("content") or delta.get("refusal")))
                for key, call in self._calls(delta):
                    reply.extend_call(key, call.text, call.id, call.tool)

    def tokens(self, usage: Json) -> Json:
        return _tokens(usage.get("prompt_tokens"), usage.get("completion_tokens"), usage.get("prompt_tokens_details"))

    def _items(self, entry: Json) -> Iterator[Item]:
        if entry.get("role") in ("tool", "function"):
            yield Item("result", _text(entry.get("content")), entry.get("tool_call_id") or "")
        else:
            yield from _said(entry.get("role"), entry.get("content") or entry.get("refusal"))
            yield from (call for _, call in self._calls(entry))

    def _calls(self, message: Json) -> Iterator[tuple[object, Item]]:
        legacy = [{"function": message["function_call"]}] if message.get("function_call") else []
        for call in message.get("tool_calls") or legacy:
            tool = call.get("function") or call.get("custom") or {}
            arguments = _text(tool.get("arguments") or tool.get("input"))
            yield call.get("index", call.get("id")), Item("call", arguments, call.get("id") or "", tool.get("name", ""))


class Responses(Dialect):
    history_field = "input"
    system_field = "instructions"

    def read(self, reply: Reply, answer: Json) -> None:
        reply.note(answer)
        reply.error = answer.get("error")
        if answer.get("output"):
            reply.pieces, reply.calls = [], {}
            reply.add(item for entry in answer["output"] for item in self._items(entry))

    def read_event(self, reply: Reply, event: Json) -> None:
        if event.get("response"):
            self.read(reply, event["response"])
        elif event.get("type") == "response.output_text.delta":
            reply.pieces.append(event["delta"])
        elif event.get("type") == "response.output_item.done":
            reply.add(item for item in self._items(event["item"]) if item.kind == "call")
        elif event.get("type") == "error":
            reply.error = event.get("message") or event.get("error")

    def tokens(self, usage: Json) -> Json:
        return _tokens(usage.get("input_tokens"), usage.get("output_tokens"), usage.get("input_tokens_details"))

    def _items(self, entry: Json) -> Iterator[Item]:
        kind = entry.get("type") or "message"
        if kind == "message":
            yield from _said(entry.get("role"), entry.get("content"))
        elif kind.endswith("_call_output"):
            yield Item("result", _text(entry.get("output")), entry.get("call_id") or "")
        elif entry.get("call_id"):  # A tool that the provider runs itself has none.
            arguments = next(filter(None, map(entry.get, ("arguments", "input", "action", "actions", "operation"))), "")
            yield Item("call", _json(arguments), entry["call_id"], entry.get("name") or kind.removesuffix("_call"))


class Messages(Dialect):
    system_field = "system"

    def read(self, reply: Reply, answer: Json) -> None:
        reply.note(answer)
        reply.add(self._items({**answer, "role": "assistant"}))

    def read_event(self, reply: Reply, event: Json) -> None:
        block, delta = event.get("content_block") or {}, event.get("delta") or {}
        reply.note(event.get("message") or event)
        reply.error = event.get("error") or reply.error
        if block.get("type") == "tool_use":
            reply.extend_call(event["index"], "", block["id"], block["name"])
        elif delta.get("type") == "input_json_delta" and event["index"] in reply.calls:
            reply.extend_call(event["index"], delta["partial_json"])
        elif delta.get("type") == "text_delta":
            reply.pieces.append(delta["text"])

    def tokens(self, usage: Json) -> Json:
        if not usage:
            return {}
        cached = usage.get("cache_read_input_tokens", 0)
        total = usage.get("input_tokens", 0) + usage.get("cache_creation_input_tokens", 0) + cached
        return _tokens(total, usage.get("output_tokens"), {"cached_tokens": cached})

    def _items(self, entry: Json) -> Iterator[Item]:
        content, rest = entry.get("content") or [], []
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_use":
                yield Item("call", _json(block.get("input")), block["id"], block["name"])
            elif block.get("type") == "tool_result":
                failed = bool(block.get("is_error"))
                yield Item("result", _text(block.get("content")), block["tool_use_id"], is_error=failed)
            elif block.get("type") == "text" or entry.get("role") == "user":
                rest.append(block)
        yield from _said(entry.get("role"), rest)


def _said(role: object, content: object) -> Iterator[Item]:
    if text := _text(content):
        yield Item("system" if role in _SYSTEM_ROLES else "assistant" if role == "assistant" else "user", text)


def _text(content: Any) -> str:
    if isinstance(content, list | tuple):
        return "".join(map(_part, content))
    return "" if content is None else _json(content)


def _part(part: Any) -> str:
    """An image or a file stands as a fingerprint, so that two screenshots are not taken for a repeat."""
    if not isinstance(part, dict):
        return _json(part)
    if isinstance(text := part.get("text", part.get("refusal")), str):
        return text
    stable = {name: value for name, value in part.items() if name != "cache_control"}
    return f"[{part.get('type')} {prompt_hash(stable)}]"


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _tokens(input_tokens: object, output_tokens: object, details: Json | None) -> Json:
    cached = (details or {}).get("cached_tokens")
    return {"input_tokens": input_tokens, "output_tokens": output_tokens, "cached_tokens": cached}
