"""Tells workers and open pages, through the broker, that Postgres has something new.

A notice carries no truth and may be lost. It is sent from a background thread, a few times a second at most,
so a dead or frozen broker neither fails nor slows the caller.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable

from asgiref.sync import async_to_sync
from channels.layers import get_channel_layer

logger = logging.getLogger(__name__)

PAGES_GROUP = "pages"
_MAX_TRACES_NAMED = 500


def wake_workers() -> None:
    _workers.add([0])


def tell_pages(trace_pks: Iterable[int], *, urgent: bool = False) -> None:
    """Say that these traces changed. `urgent` is for a verdict or a command, as against totals that moved."""
    (_urgent_pages if urgent else _pages).add(trace_pks)


class _Coalescer:
    """Gathers items and hands them to `send` at once, but at most every `interval` seconds."""

    def __init__(self, send: Callable[[set[int]], None], interval: float) -> None:
        self._send = send
        self._interval = interval
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._items: set[int] = set()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, items: Iterable[int]) -> None:
        with self._changed:
            self._items.update(items)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="loopwatch-notices", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        failing = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                items, self._items = self._items, set()
            try:
                self._send(items)
                failing = False
            except Exception as error:
                if not failing:
                    logger.warning("The broker takes no notices: %s", error)
                failing = True
            time.sleep(self._interval)


def _queue_analysis(_: set[int]) -> None:
    from loopwatch.celery import app

    app.send_task("loopwatch.analyse", expires=10)


def _broadcast(trace_pks: set[int], urgent: bool) -> None:
    traces = sorted(trace_pks) if len(trace_pks) <= _MAX_TRACES_NAMED else None  # None stands for all.
    if layer := get_channel_layer():
        async_to_sync(layer.group_send)(PAGES_GROUP, {"type": "changed", "traces": traces, "urgent": urgent})


_workers = _Coalescer(_queue_analysis, interval=0.2)
_pages = _Coalescer(lambda pks: _broadcast(pks, urgent=False), interval=0.5)
_urgent_pages = _Coalescer(lambda pks: _broadcast(pks, urgent=True), interval=0.1)
