"""Tells workers and open pages, through the broker, that Postgres has something new.

A notice carries no truth and may be lost. It is sent from a background thread, a few times a second at most,
so a dead or frozen broker neither fails nor slows the caller.
"""

import asyncio
import logging
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Coroutine, Iterable
from typing import Any

from channels.layers import get_channel_layer
from django.db import transaction

from loopwatch.celery import app

logger = logging.getLogger(__name__)

PAGES_GROUP = "pages"
_NO_PROJECT = _NO_TRACE = 0
_MAX_TRACES_NAMED = 500
_MAX_TASKS_WAITING = 4
_SEND_SECONDS = 5

_Item = tuple[int, int]  # The keys of a project and of a trace.


def wake_workers() -> None:
    _workers.add([(_NO_PROJECT, _NO_TRACE)])


def tell_pages(trace_pks: Iterable[int], *, project_pk: int, urgent: bool = False) -> None:
    """Say that these traces changed. `urgent` is for a verdict or a command, as against totals that moved."""
    (_urgent_pages if urgent else _pages).add((project_pk, pk) for pk in trace_pks)


def tell_pages_on_commit(trace_pks: Iterable[int] = (), *, project_pk: int, urgent: bool = True) -> None:
    """With no traces, only the pages that are about all of the project's refresh."""
    pks = list(trace_pks) or [_NO_TRACE]
    transaction.on_commit(lambda: tell_pages(pks, urgent=urgent, project_pk=project_pk))


def tell_pages_of_loops_on_commit(trace_pks: Iterable[int], *, project_pk: int) -> None:
    """These traces have turned out to be looping. That is shown before any other news."""
    if items := [(project_pk, pk) for pk in trace_pks]:
        transaction.on_commit(lambda: _loop_pages.add(items))


def concerning(notice: dict[str, Any], project_pks: Collection[int]) -> dict[str, Any] | None:
    """What a socket of these projects may be told of a notice to `PAGES_GROUP`, if anything."""
    if not (named := [traces for pk, traces in notice["projects"] if pk in project_pks]):
        return None
    return {"traces": None if None in named else [pk for traces in named for pk in traces], "urgent": notice["urgent"]}


class _Coalescer:
    """Gathers items and hands them to `send` at once, but at most every `interval` seconds."""

    def __init__(self, send: Callable[[set[_Item]], Coroutine[Any, Any, None]], interval: float) -> None:
        self._send = send
        self._interval = interval
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._items: set[_Item] = set()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None

    def add(self, items: Iterable[_Item]) -> None:
        with self._changed:
            self._items.update(items)
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="loopwatch-notices", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        failing = False
        loop = asyncio.new_event_loop()  # Kept, because the channel layer connects anew for each loop.
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._items)
                items, self._items = self._items, set()
            try:
                loop.run_until_complete(asyncio.wait_for(self._send(items), _SEND_SECONDS))
                failing = False
            except Exception as error:
                if not failing:
                    logger.warning("The broker takes no notices: %r", error)
                failing = True
            time.sleep(self._interval)


async def _queue_analysis(_: set[_Item]) -> None:
    with app.producer_or_acquire() as producer:
        # Any one task works off the whole backlog. With the workers down, more would only fill the broker.
        if producer.channel.client.llen("analysis") < _MAX_TASKS_WAITING:
            app.send_task("loopwatch.analyse", expires=10, producer=producer)


async def _broadcast(changed: set[_Item], urgent: bool, of_loops: bool = False) -> None:
    by_project = defaultdict(list)
    for project_pk, trace_pk in sorted(changed):
        by_project[project_pk].append(trace_pk)
    # None stands for all.
    projects = [(pk, traces if len(traces) <= _MAX_TRACES_NAMED else None) for pk, traces in by_project.items()]
    if layer := get_channel_layer():
        notice = {"type": "changed", "projects": projects, "urgent": urgent, "of_loops": of_loops}
        await layer.group_send(PAGES_GROUP, notice)


_workers = _Coalescer(_queue_analysis, interval=0.2)
_pages = _Coalescer(lambda pks: _broadcast(pks, urgent=False), interval=0.5)
_urgent_pages = _Coalescer(lambda pks: _broadcast(pks, urgent=True), interval=0.1)
_loop_pages = _Coalescer(lambda pks: _broadcast(pks, urgent=True, of_loops=True), interval=0.05)
