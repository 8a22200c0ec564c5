"""Runs an orchestrator on a thread that can be ended, with the SDK cut off from its server."""

import asyncio
import contextlib
import contextvars
import ctypes
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable

from .._client import Client, standing_in
from .._log import logger
from .._run import current
from .._settings import Settings
from ._stage import Runaway, Stage

_GRACE_SECONDS = 0.5  # For `finally` blocks, after each attempt to end it.
_ATTEMPTS = 10  # An interrupt that lands in a finalizer is lost.


class _Offline(Client):
    def __init__(self) -> None:
        super().__init__(Settings())
        self.is_stand_in = True
        self.caps: list[str] = []

    def note_end(self, status: str, error: object) -> None:
        if status == "cap_hit":
            self.caps.append(str(error))


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self.texts.add(record.getMessage())
        except (TypeError, ValueError):
            self.handleError(record)


class Performance:
    def __init__(self, orchestrator: Callable[[], object], stage: Stage) -> None:
        self.result: object = None
        self.error: BaseException | None = None
        self._orchestrator, self._stage = orchestrator, stage
        self._client, self._warnings = _Offline(), _Warnings()
        self._loop: asyncio.AbstractEventLoop | None = None
        self.caps = self._client.caps  # What ended each trace that ended as `cap_hit`.
        self.warnings = self._warnings.texts

    def run(self, seconds: float) -> None:
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(self._perform,), name="loopwatch-replay", daemon=True)
        self._stage.thread = thread
        with standing_in(self._client), contextlib.ExitStack() as cleanup:
            for log in (logging.getLogger(), logger):  # The SDK's may have been told not to propagate.
                log.addHandler(self._warnings)
                cleanup.callback(log.removeHandler, self._warnings)
            thread.start()
            try:
                self._stage.is_over.wait(seconds)
            finally:
                if not self._stage.is_over.is_set():
                    self._stage.stop(f"it was still running after {seconds:g} seconds")
                self._end(thread)

    def _perform(self) -> None:
        current.set(None)
        try:
            result = self._orchestrator()
            self.result = asyncio.run(self._await(result)) if inspect.isawaitable(result) else result
        except BaseException as error:
            self.error = error
        finally:
            self._stage.is_over.set()

    async def _await(self, result: Awaitable[object]) -> object:
        self._loop = asyncio.get_running_loop()
        return await result

    def _end(self, thread: threading.Thread) -> None:
        """A stand-in's refusal is not enough: over HTTP it is an ordinary exception, which a retry swallows."""
        for _ in range(_ATTEMPTS):
            if self._loop:
                with contextlib.suppress(RuntimeError):  # It has closed.
                    self._loop.call_soon_threadsafe(_cancel_all)
            thread.join(_GRACE_SECONDS)
            if not thread.is_alive() or self._stage.overrun is None:
                return
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Runaway))
        self._stage.is_given_up.set()


def _cancel_all() -> None:
    for task in asyncio.all_tasks():
        task.cancel()
