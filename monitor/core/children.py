"""Child processes for a web process's long computations.

Python runs one thread at a time, so such work in the web process itself would hold up every halt and poll meanwhile.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.context import BaseContext
from typing import TypeVar

import django
from django.db import connections

T = TypeVar("T")


class Children:
    """Each starts when it is first needed, and takes up to 100 MB. If one dies, the next work gets new ones."""

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    def start(self, context: BaseContext) -> None:
        """Now, so that they may be forks that share this process's memory. It must have no thread or connection yet."""
        self._new_pool(context).submit(int)

    def submit(self, work: Callable[..., T], *arguments: object) -> Future[T]:
        with self._lock:
            with suppress(BrokenProcessPool):
                if self._pool:
                    return self._pool.submit(with_connection, work, *arguments)
            return self._new_pool(multiprocessing.get_context("spawn")).submit(with_connection, work, *arguments)

    def _new_pool(self, context: BaseContext) -> ProcessPoolExecutor:
        self._pool = ProcessPoolExecutor(self._processes, context, _prepare)
        return self._pool


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the web process, with which this one ends.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    gc.disable()  # What is loaded stays, so the collector would search it in vain.
    django.setup()
    gc.freeze()
    gc.enable()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def with_connection(work: Callable[..., T], *arguments: object) -> T:
    try:
        return work(*arguments)
    finally:
        connections.close_all()
