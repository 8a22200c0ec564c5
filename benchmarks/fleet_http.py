"""An HTTP/1.1 client that costs little, since the load shares its cores with the server."""

import asyncio
from typing import NamedTuple, cast

import httptools


class Answer(NamedTuple):
    status: int
    body: bytes


class _Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Answer] | None = None
        self._body = b""

    def ask(self, request: bytes) -> "asyncio.Future[Answer]":
        self._answer, self._body = asyncio.get_running_loop().create_future(), b""
        self.transport.write(request)
        return self._answer

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_exception(ConnectionResetError("The server closed the connection."))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(Answer(self._parser.get_status_code(), self._body))


class Pool:
    """The kept-alive connections of one process, to a port on loopback."""

    def __init__(self, port: int, headers: dict[str, str]) -> None:
        self._port = port
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._idle: list[_Connection] = []

    async def post(self, path: str, body: bytes) -> Answer:
        """Raises `OSError` if no answer comes."""
        head = f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{self._port}\r\n{self._headers}Content-Length: {len(body)}"
        request = f"{head}\r\n\r\n".encode() + body
        while self._idle:
            if not (connection := self._idle.pop()).transport.is_closing():
                try:
                    return await self._ask(connection, request)
                except ConnectionResetError:  # It had been idle for too long.
                    break
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port)
        return await self._ask(connection, request)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.close()

    async def _ask(self, connection: _Connection, request: bytes) -> Answer:
        try:
            answer = await connection.ask(request)
        except BaseException:
            connection.transport.close()
            raise
        self._idle.append(connection)
        return answer
