"""Lets several processes share one port, with no event loop in common.

| Process | Serves |
|---|---|
| `control` | The port itself, the polls, and what commands an agent |
| `web` | Ingest, the pages and the rest of the API |
| `gateway` | Model calls, under `up` |

One that reads the start of another's request sends it the connection itself, as a file descriptor over a Unix socket,
followed by the bytes that it has read. A relay would put every byte through the event loop that delivers halts.
`control` and `web` run the same application, so either answers a request that it cannot pass on.
"""

import asyncio
import os
import re
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

Role = Literal["control", "web", "gateway"]

_ENOUGH_BYTES = 4096  # For a request's first line, with the longest id.
_RECEIPT_SECONDS = 10
_PARTING_SECONDS = 1
_FOR_GATEWAY = re.compile(rb"\S+ /gateway/")
# `deploy/Caddyfile` names the same routes.
_FOR_CONTROL = re.compile(
    rb"POST (/api/v1/(control|halts|blocks)|[^ ?]*/(halt|pause|resume|steer|halt/bulk|halt/session|blocks/new))/?[ ?]"
)


def role_for(start: bytes) -> Role:
    return "gateway" if _FOR_GATEWAY.match(start) else "control" if _FOR_CONTROL.match(start) else "web"


class _NoRoom(Exception):
    """`web` has yet to take as many connections as the socket between the two holds."""


class SharingServer(uvicorn.Server):
    """`twin` is one end of a pair of sockets between `control` and `web`. When either of them ends, so does the other.

    The gateway starts and ends by itself, so it and `control` find each other through sockets in a `folder`.
    """

    def __init__(self, config: uvicorn.Config, role: Role, twin: socket.socket | None, folder: Path | None) -> None:
        super().__init__(config)
        self._role, self._twin, self._folder = role, twin, folder
        self._inbox: socket.socket | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._twin_has_ended = asyncio.Event()
        self._waiting: list[Callable[[], None]] = []
        self._protocol = partial(_Protocol, self)
        config.http = cast(Any, self._protocol)  # It is only ever called.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self.lifespan.state["takes_polls"] = self._role == "control"
        await super().startup(sockets if self._role == "control" else [])
        loop = asyncio.get_running_loop()
        if self._twin:
            self._twin.setblocking(False)
            loop.add_reader(self._twin, self._hear, self._twin)
            self._spawn(self._twin_has_ended.wait())
        if self._folder and self._role != "web":
            (self._folder / self._role).unlink(missing_ok=True)
            self._inbox = socket.socket(socket.AF_UNIX)
            self._inbox.setblocking(False)
            self._inbox.bind(str(self._folder / self._role))
            self._inbox.listen(self.config.backlog)
            loop.add_reader(self._inbox, self._accept, self._inbox)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Connections on their way arrive first, so that their requests are answered."""
        for server in self.servers:
            server.close()
        if self._inbox:
            asyncio.get_running_loop().remove_reader(self._inbox)
            with self._inbox:
                self._accept(self._inbox)
        if self._twin:
            _send_no_more(self._twin)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        await super().shutdown(sockets)

    def give(self, connection: int, read: bytes) -> bool:
        """Returns whether this process is done with the connection."""
        role = role_for(read)
        if role == "gateway" and not self._folder:
            role = "web"  # Which says that there is none.
        if role == self._role:
            return False
        may_wait = (self._role, role) == ("control", "web") and len(self._waiting) < self.config.backlog
        if may_wait and self._waiting:
            raise _NoRoom
        try:
            self._send(connection, read, role)
        except OSError as error:
            if may_wait and isinstance(error, BlockingIOError):
                raise _NoRoom from None
            return self._role == "gateway"  # It would answer 404, while a client repeats a request that is cut off.
        return True

    def when_there_is_room(self, retry: Callable[[], None]) -> None:
        """To answer a burst here would hold up the halts."""
        assert self._twin
        if not self._waiting:
            asyncio.get_running_loop().add_writer(self._twin, self._retry_all, self._twin)
        self._waiting.append(retry)

    def _retry_all(self, twin: socket.socket) -> None:
        asyncio.get_running_loop().remove_writer(twin)
        waiting, self._waiting = self._waiting, []
        for retry in waiting:
            retry()

    def _send(self, connection: int, read: bytes, role: Role) -> None:
        """What is sent stays open here until it has arrived: macOS empties a socket that exists only in transit."""
        with ExitStack() as held:
            held.callback(os.close, os.dup(connection))
            if self._twin and role != "gateway":
                channel, far_end = map(held.enter_context, socket.socketpair())
                channel.setblocking(False)
                socket.send_fds(self._twin, [b"."], [far_end.fileno()])
            else:
                channel = held.enter_context(socket.socket(socket.AF_UNIX))
                channel.setblocking(False)
                channel.connect(f"{self._folder}/{'gateway' if self._twin else 'control'}")
            self._spawn(_send_rest(channel, read[socket.send_fds(channel, [read], [connection]) :], held.pop_all()))

    def _accept(self, inbox: socket.socket) -> None:
        with suppress(OSError):
            while True:
                self._spawn(self._take(inbox.accept()[0]))

    def _hear(self, twin: socket.socket) -> None:
        """All that is waiting, or a busy event loop would take one connection in each of its long turns."""
        with suppress(BlockingIOError):
            with suppress(ConnectionError):
                while (message := socket.recv_fds(twin, 1, 1))[0]:
                    for descriptor in message[1]:
                        self._spawn(self._take(socket.socket(fileno=descriptor)))
            asyncio.get_running_loop().remove_reader(twin)
            _send_no_more(twin)
            self._twin_has_ended.set()
            self.should_exit = True

    async def _take(self, channel: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with channel, suppress(OSError):
            channel.setblocking(False)
            await _readable(channel)
            read, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
            for connection in (socket.socket(fileno=descriptor) for descriptor in descriptors):
                while more := await loop.sock_recv(channel, 256 * 1024):
                    read += more
                options = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
                await loop.connect_accepted_socket(partial(self._protocol, read, **options), connection)
            channel.send(b".")

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)


class _Protocol(HttpToolsProtocol):
    """A connection may change hands before each request, since a client or a proxy may use one for all."""

    def __init__(self, server: SharingServer, read: bytes = b"", **options: Any) -> None:
        super().__init__(**options)
        self._sharing = server
        self._start = read
        self._is_in_request = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._read_start()

    def _read_start(self) -> None:
        if self._start and not self.transport.is_closing():
            self.transport.resume_reading()
            self.data_received(b"")

    def on_message_begin(self) -> None:
        self._is_in_request = True
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_in_request = False
        super().on_message_complete()

    def data_received(self, data: bytes) -> None:
        data, self._start = self._start + data, b""
        if self._is_idle():
            if len(data) < _ENOUGH_BYTES and b"\n" not in data and data[:1].isalpha():  # TLS would send no more.
                self._start = data
                return
            try:
                if self._sharing.give(self.transport.get_extra_info("socket").fileno(), data):
                    self.transport.abort()  # Closes only this process's descriptor.
                    return
            except _NoRoom:
                self._start = data
                self._unset_keepalive_if_required()
                self.transport.pause_reading()
                self._sharing.when_there_is_room(self._read_start)
                return
        super().data_received(data)

    def _is_idle(self) -> bool:
        is_answered = self.cycle is None or self.cycle.response_complete
        return is_answered and not self._is_in_request and not self.transport.get_write_buffer_size()


async def _send_rest(channel: socket.socket, rest: bytes, held: ExitStack) -> None:
    loop = asyncio.get_running_loop()
    with held, suppress(OSError):
        await loop.sock_sendall(channel, rest)
        _send_no_more(channel)
        async with asyncio.timeout(_RECEIPT_SECONDS):
            await loop.sock_recv(channel, 1)


def _send_no_more(channel: socket.socket) -> None:
    with suppress(OSError):
        channel.shutdown(socket.SHUT_WR)


async def _readable(channel: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(channel)
