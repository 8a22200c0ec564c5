"""The state of one process: its settings, queue and threads, from `init` through forks to exit."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ._control import Control
from ._http import Server
from ._log import logger, warn_once
from ._outbox import Outbox
from ._sender import Sender
from ._settings import Redact, Settings, read_settings
from ._wire import Wire

EXIT_SECONDS = 1.8  # Leaves room within the promised two.


class Client:
    def __init__(self, settings: Settings, previous: "Client | None" = None) -> None:
        """It takes over the queue and the remembered halts of `previous`."""
        self.settings = settings
        self.is_online = settings.key is not None
        self.is_current = True
        self.is_stand_in = False
        server = Server(settings)
        self.outbox: Outbox = previous.outbox if previous else Outbox(Wire(settings), id_prefix=os.urandom(8).hex())
        self.sender: Sender = previous.sender if previous else Sender(self.outbox, server)
        self.control: Control = Control(server, previous.control if previous else None)
        self._is_sending: bool = previous is not None and previous._is_sending
        self._has_exited = self._has_worker_exit = False
        if previous:
            self.adopt(settings)
            previous.is_current = False
            previous.control.close()
            if self.is_online:
                self.sender.move_to(server)

    def adopt(self, settings: Settings) -> None:
        """Events already queued keep the privacy settings that they were recorded under."""
        self.settings = settings
        self.outbox.wire = Wire(settings)

    def start(self) -> None:
        if not self.is_online:
            warn_once("key", "Loopwatch has no key, so nothing is sent and only local guards work. Set LOOPWATCH_KEY.")
            return
        loops = {
            "poll": self.control.poll_until_closed,
            "ask": self.control.ask_until_closed,
            "cover": self.control.cover_until_closed,
        }
        if not self._is_sending:
            self._is_sending = True
            loops.update(pack=self.outbox.pack_until_closed, send=self.sender.send_until_closed)
        self.control.blocks.expect_answer()
        try:
            for name, loop in loops.items():
                threading.Thread(target=loop, name=f"loopwatch-{name}", daemon=True).start()
        except RuntimeError as error:
            self.is_online = False
            self.control.blocks.stop_waiting()
            logger.warning("Loopwatch cannot start a thread (%s), so nothing is sent.", error)

    def note_end(self, status: str, error: object) -> None:
        """A run has ended. Only a stand-in has a use for that."""

    def close(self) -> None:
        self.is_current = False
        self.outbox.close()
        self.control.close()

    def flush_when_worker_exits(self) -> None:
        """`multiprocessing` ends a forked worker without running `atexit`, and clears its own list as one starts."""
        if not self._has_worker_exit and "multiprocessing.util" in sys.modules:
            self._has_worker_exit = True
            sys.modules["multiprocessing.util"].Finalize(None, _exit, exitpriority=0)

    def exit(self) -> None:
        if not self._has_exited:
            self._has_exited = True
            if not self.sender.finish(EXIT_SECONDS):
                self.sender.report_unsent()


_lock = threading.RLock()
_settings: Settings | None = None
_client: Client | None = None


def init(
    url: str | None = None,
    key: str | None = None,
    *,
    workflow: str | None = None,
    version: str | None = None,
    environment: str | None = None,
    redact: Redact | None = None,
    send_text: bool | None = None,
    mask_secrets: bool | None = None,
    fingerprint_key: str | None = None,
    interrupt: bool | None = None,
) -> None:
    """Connect this process to a server. What is not given comes from `LOOPWATCH_URL`, `LOOPWATCH_KEY` and so on."""
    global _client, _settings
    settings = read_settings(
        redact,
        url=url,
        key=key,
        workflow=workflow,
        version=version,
        environment=environment,
        send_text=send_text,
        mask_secrets=mask_secrets,
        fingerprint_key=fingerprint_key,
        interrupt=interrupt,
    )
    with _lock:
        _settings = settings
        target = (settings.url, settings.key)
        if _client and (_client.is_stand_in or (_client.settings.url, _client.settings.key) == target):
            _client.adopt(settings)
        else:
            _client = Client(settings, _client)
            _client.start()


def flush(timeout: float = 2) -> bool:
    """Wait up to `timeout` seconds for the events recorded so far to leave the queue, and say whether they did."""
    client = _client
    return client is None or client.sender.flush(timeout)


def get_client() -> Client:
    global _client, _settings
    if client := _client:
        return client
    with _lock:
        if _client is None:
            _settings = _settings or read_settings()
            client = Client(_settings)
            client.start()
            _client = client  # Only now, or another thread's run would not know to wait for the first poll.
        return _client


def connect_early() -> None:
    """Start polling ahead of the first run, if the environment leaves no doubt about where."""
    if os.getenv("LOOPWATCH_URL") and os.getenv("LOOPWATCH_KEY"):
        get_client()


@contextmanager
def standing_in(client: Client) -> Iterator[None]:
    """New runs use this client, whatever `init` is told meanwhile."""
    global _client
    with _lock:
        usual, _client = _client, client
    try:
        yield
    finally:
        with _lock:
            _client = usual


def reset() -> None:
    global _client, _settings
    with _lock:
        if _client:
            _client.close()
        _client = _settings = None


def _exit() -> None:
    if _client:
        _client.exit()


def _after_fork() -> None:
    # The parent sends its own queue, and its locks may be held by threads that do not exist here. Touch none of them.
    global _client, _lock
    if _client:
        _client.is_current = False
    _client, _lock = None, threading.RLock()


atexit.register(_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
