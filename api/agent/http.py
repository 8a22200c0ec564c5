"""Reading a request and writing an answer over ASGI, within the size limits."""

import gzip
import io
import json
import zlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from api.errors import Refused
from monitor import limits

Scope = Mapping[str, Any]
Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Mapping[str, Any]], Awaitable[None]]


class Disconnected(Exception):
    """The client left, so there is nobody to answer."""


class Response(NamedTuple):
    body: bytes
    status: int = 200
    content_type: str = "application/json"
    headers: Mapping[str, str] = {}

    async def send(self, send: Send) -> None:
        headers = {"Content-Type": self.content_type, "Content-Length": str(len(self.body)), **self.headers}
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": self.status, "headers": encoded})
        await send({"type": "http.response.body", "body": self.body})


def json_response(content: object) -> Response:
    return Response(msgspec.json.encode(content))


def json_refusal(refused: Refused) -> Response:
    return Response(msgspec.json.encode({"detail": refused.detail}), refused.status, headers=refused.headers)


class Request:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.headers: dict[str, str] = {k.decode("latin-1"): v.decode("latin-1") for k, v in scope["headers"]}
        self._receive = receive

    async def body(self) -> bytes:
        body = await self._read()
        match self.headers.get("content-encoding", "").strip().lower():
            case "" | "identity":
                return body
            case "gzip":
                return _expand(body)
        raise Refused(400, "The only Content-Encoding understood is gzip.")

    async def json_object(self) -> dict[str, Any]:
        return json_object(await self.body())

    async def disconnection(self) -> None:
        """Returns when the client has left. Call it after reading the body."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def _read(self) -> bytes:
        body = bytearray()
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise Disconnected
            body += message.get("body", b"")
            if len(body) > limits.BODY_BYTES:
                raise Refused(413, f"The body is over the limit of {limits.BODY_BYTES // limits.MIB} MiB.")
            if not message.get("more_body"):
                return bytes(body)


def json_object(body: bytes) -> dict[str, Any]:
    try:
        # Not msgspec's parser: it refuses a whole batch for one NaN or lone surrogate.
        content = json.loads(body, parse_int=_read_integer)
    except ValueError as error:
        raise Refused(400, f"The body is not JSON: {error}") from None
    except RecursionError:
        raise Refused(400, f"The body is nested far deeper than the limit of {limits.NESTING} levels.") from None
    if not isinstance(content, dict):
        raise Refused(400, "The body must be a JSON object.")
    return content


def _read_integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:  # More digits than Python converts. As text it costs the batch nothing.
        return digits


def _expand(body: bytes) -> bytes:
    try:
        expanded = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.EXPANDED_BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refused(400, f"The body is not valid gzip: {error}") from None
    if len(expanded) > limits.EXPANDED_BODY_BYTES:
        raise Refused(413, f"The body expands past the limit of {limits.EXPANDED_BODY_BYTES // limits.MIB} MiB.")
    return expanded
