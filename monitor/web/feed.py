"""Renders the board once for all the sockets that show it, so that twenty open boards cost about as much as one.

A page asks for its next board, and is answered when one is due. It asks again only when it has drawn that one, so
nothing queues up behind a slow browser. If a board was rendered for others meanwhile, it gets that one at once.
"""

import asyncio
import gzip
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from django.db import Error as DatabaseError

from monitor.web import renderers
from monitor.web.views.board import Query, Viewpoint, live_parts

logger = logging.getLogger(__name__)

REST = 0.25  # Seconds from one render to the next, on average.
SAVED_REST = 0.75  # So much of an earlier rest still counts, so that a verdict seldom waits for one.
URGENT_GAP = 0.8  # For a command or a lesser verdict. A fleet has so many that a loop would always wait behind one.
ROUTINE_GAP = 1.5  # For totals that moved.
IDLE_GAP = 2.5  # With no notice at all, since notices can be lost.


class Watcher:
    """One open board. `answer` gets its HTML in gzip, or None if there is none to be had."""

    def __init__(self, answer: Callable[[bytes | None], object]) -> None:
        self.answer = answer
        self._asked: tuple[Query, Viewpoint] | None = None
        self._feed: _Feed | None = None
        self._shows = 0.0  # When its board was read.
        self._due: dict[float, float] = {}  # For each gap, when a notice last asked for it.

    @property
    def gap(self) -> float:
        return min(self._due, default=IDLE_GAP)

    def ask(self, query: Query, viewpoint: Viewpoint) -> None:
        self.leave()
        if self._asked != (query, viewpoint):
            self._asked, self._shows = (query, viewpoint), time.monotonic()
            self._due[0] = self._shows
        self._feed = _Feed.of(query)
        self._feed.waiting[self] = viewpoint
        self._feed.offer(self)
        self._feed.stirred.set()

    def refresh_within(self, gap: float) -> None:
        if self._feed and gap < self.gap:
            self._feed.stirred.set()
        self._due[gap] = time.monotonic()

    def take(self, board: bytes | None, read_at: float) -> bool:
        """Returns whether it is newer than the one that it shows."""
        if read_at <= self._shows:
            return False
        self._due = {gap: at for gap, at in self._due.items() if at >= read_at}
        self._shows = read_at
        self.answer(board)
        return True

    def leave(self) -> None:
        if self._feed:
            self._feed.waiting.pop(self, None)


class _Feed:
    """The boards of the same projects and filter. Each feed has its own pace, and takes one renderer at a time."""

    _by_query: ClassVar[dict[Query, "_Feed"]] = {}

    def __init__(self, query: Query) -> None:
        self.waiting: dict[Watcher, Viewpoint] = {}
        self.stirred = asyncio.Event()
        self._query = query
        self._boards: dict[Viewpoint, bytes | None] = {}  # The newest.
        self._read_at = 0.0
        self._task = asyncio.create_task(self._serve())

    @classmethod
    def of(cls, query: Query) -> "_Feed":
        if query not in cls._by_query:
            cls._by_query[query] = cls(query)
        return cls._by_query[query]

    def offer(self, watcher: Watcher) -> None:
        viewpoint = self.waiting[watcher]
        if viewpoint in self._boards and watcher.take(self._boards[viewpoint], self._read_at):
            del self.waiting[watcher]

    async def _serve(self) -> None:
        rendered_at = time.monotonic()
        rested_at = rendered_at - SAVED_REST
        try:
            while True:
                self.stirred.clear()
                gap = min((watcher.gap for watcher in self.waiting), default=IDLE_GAP)
                if (left := max(rendered_at + gap, rested_at) - time.monotonic()) > 0:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self.stirred.wait(), left)
                elif self.waiting:
                    saved = min(time.monotonic() - rested_at, SAVED_REST)
                    await self._answer_all()
                    rendered_at = time.monotonic()
                    rested_at = rendered_at + REST - saved
                else:
                    return
        finally:
            del self._by_query[self._query]

    async def _answer_all(self) -> None:
        read_at, viewpoints = time.monotonic(), set(self.waiting.values())
        pages: dict[Viewpoint, bytes] = {}
        try:
            pages = await renderers.run(_render, self._query, viewpoints)
        except DatabaseError as error:
            logger.warning("Cannot read the board: %s", str(error).partition("\n")[0])
        except Exception:
            logger.exception("Cannot render the board.")
        self._read_at, self._boards = read_at, {viewpoint: pages.get(viewpoint) for viewpoint in viewpoints}
        for watcher in list(self.waiting):
            self.offer(watcher)


def _render(query: Query, viewpoints: set[Viewpoint]) -> dict[Viewpoint, bytes]:
    pages = live_parts(query, viewpoints)
    return {viewpoint: gzip.compress(html.encode(), compresslevel=3) for viewpoint, html in pages.items()}
