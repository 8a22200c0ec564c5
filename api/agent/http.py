"""Reading an agent's request within the limits, and without holding up the event loop, which delivers the halts."""

import asyncio
import gzip
import io
import json
import json.scanner
import zlib
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from api.bodies import Disconnected, Receive, Response, Scope, Send, chunks, json_refusal
from api.errors import Refused
from monitor import limits

__all__ = [
    "Disconnected",
    "Receive",
    "Request",
    "Response",
    "Scope",
    "Send",
    "aside",
    "json_object",
    "json_refusal",
    "json_response",
]

T = TypeVar("T")

_INLINE_BYTES = 64 * 1024
_PIECE_BYTES = 256 * 1024
_NATIVE_VALUES = 150_000
_TURN_SECONDS = 8  # OpenTelemetry's exporter gives up after ten.

# Reading a body takes many times its size in memory, so the large ones take turns.
_large_bodies = asyncio.Lock()


def json_response(content: object) -> Response:
    return Response(msgspec.json.encode(content))


async def aside(size: int, work: Callable[..., T], *arguments: object) -> T:
    """Work on a body of this size, on another thread unless it is over in a moment."""
    return work(*arguments) if size <= _INLINE_BYTES else await asyncio.to_thread(work, *arguments)


class Request:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.headers: dict[str, str] = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        self._scope = scope
        self._receive = receive
        self._has_turn = False

    async def body(self) -> bytes:
        """A batch. A large one waits for its turn, and keeps it until the request is over."""
        pieces, size = [], 0
        async for chunk in chunks(self._scope, self._receive, limits.BODY_BYTES):
            pieces.append(chunk)
            if (size := size + len(chunk)) > limits.LARGE_BODY_BYTES:
                await self._take_turn()
        body = b"".join(pieces)
        if not self._is_compressed():
            return body
        expanded = await aside(size, _expand, body, limits.LARGE_BODY_BYTES)
        if len(expanded) > limits.LARGE_BODY_BYTES:
            await self._take_turn()
            expanded = await asyncio.to_thread(_expand, body, limits.EXPANDED_BODY_BYTES)
        return _within(expanded, limits.EXPANDED_BODY_BYTES)

    async def json_object(self) -> dict[str, Any]:
        """A poll. It is kept small, so that it never has to wait behind a batch."""
        body = b"".join([chunk async for chunk in chunks(self._scope, self._receive, limits.POLL_BODY_BYTES)])
        if self._is_compressed():
            body = _within(await aside(len(body), _expand, body, limits.POLL_BODY_BYTES), limits.POLL_BODY_BYTES)
        return json_object(body, limits.VALUES_PER_POLL)

    async def disconnection(self) -> None:
        """Returns when the client has left. Call it after reading the body."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def _is_compressed(self) -> bool:
        encoding = self.headers.get("content-encoding", "").strip().lower()
        if encoding not in ("", "identity", "gzip"):
            raise Refused(400, "The only Content-Encoding understood is gzip.")
        return encoding == "gzip"

    async def _take_turn(self) -> None:
        if self._has_turn:
            return
        try:
            async with asyncio.timeout(_TURN_SECONDS):
                await _large_bodies.acquire()
        except TimeoutError:
            size = limits.LARGE_BODY_BYTES // limits.MIB
            raise Refused(503, f"Bodies over {size} MiB are read one at a time. Try again, or send less.") from None
        self._has_turn = True
        task = asyncio.current_task()  # The server gives each request a task of its own.
        assert task
        task.add_done_callback(lambda _: _large_bodies.release())


def json_object(body: bytes, most_values: int = limits.VALUES_PER_BODY) -> dict[str, Any]:
    values = _count_values(body, most_values) if len(body) > min(most_values, _NATIVE_VALUES) else 0
    if values > most_values:
        raise Refused(413, f"The body is over the limit of {most_values:,} JSON values.")
    try:
        # Not msgspec's parser: it refuses a whole batch for one NaN or lone surrogate.
        content = json.loads(body, cls=_YieldingDecoder if values > _NATIVE_VALUES else None, parse_int=_read_integer)
    except ValueError as error:
        raise Refused(400, f"The body is not JSON: {error}") from None
    except RecursionError:
        raise Refused(400, f"The body is nested far deeper than the limit of {limits.NESTING} levels.") from None
    if not isinstance(content, dict):
        raise Refused(400, "The body must be a JSON object.")
    return content


class _YieldingDecoder(json.JSONDecoder):
    """Slower, but it lets other threads run meanwhile, which the native parser never does."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.scan_once = json.scanner.py_make_scanner(self)  # type: ignore[attr-defined]


def _count_values(body: bytes, most: int) -> int:
    """Commas and opening brackets outside strings, until past `most`. Parsed, each `[],` takes twenty times as much."""
    is_utf8 = json.detect_encoding(body).startswith("utf-8")  # In any other, a quote's byte may be half a letter.
    values, start, in_string = 0, 0, 0
    while start < len(body) and values <= most:
        piece = body[start : start + _PIECE_BYTES]
        start += _PIECE_BYTES
        if is_utf8:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
            start += piece.endswith(b"\\")
            parts = piece.split(b'"')
            piece = b"".join(parts[in_string::2])
            in_string = (in_string + len(parts) - 1) % 2
        values += piece.count(b",") + piece.count(b"[") + piece.count(b"{")
    return values


def _read_integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # More digits than Python converts. As text it costs the batch nothing.
        return digits


def _expand(body: bytes, limit: int) -> bytes:
    """Stops one byte past the limit."""
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refused(400, f"The body is not valid gzip: {error}") from None


def _within(expanded: bytes, limit: int) -> bytes:
    if len(expanded) > limit:
        raise Refused(413, f"The body expands past the limit of {limit // limits.MIB} MiB.")
    return expanded
