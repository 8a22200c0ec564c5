"""The blocks in force, as last heard from the server, and a new process's wait to hear of them."""

import asyncio
import threading
import time
from typing import Any, NamedTuple

from ._errors import Flag
from ._log import warn_once

FIRST_ANSWER_SECONDS = 0.5
_LOOK_SECONDS = 0.005


class _Block(NamedTuple):
    workflow: str
    version: str | None
    environment: str
    reason: str
    ends_at: float  # On the monotonic clock, which needs no server and no agreement on the time of day.


class Blocks:
    def __init__(self) -> None:
        self.ids: list[object] = []
        self._blocks: list[_Block] = []
        self._heard = threading.Event()
        self._wait_until = 0.0

    def expect_answer(self) -> None:
        """The first poll is about to go. The bound counts from now, however many runs come to wait."""
        self._wait_until = time.monotonic() + FIRST_ANSWER_SECONDS

    def stop_waiting(self) -> None:
        self._heard.set()

    def wait(self) -> None:
        if seconds := self._seconds_to_wait():
            self._heard.wait(seconds)

    async def await_answer(self) -> None:
        while self._seconds_to_wait() and asyncio._get_running_loop():
            await asyncio.sleep(_LOOK_SECONDS)

    def _seconds_to_wait(self) -> float:
        return 0 if self._heard.is_set() else max(0, self._wait_until - time.monotonic())

    def learn(self, answer: list[dict[str, Any]]) -> bool:
        """Replace them all, and return whether the set has changed."""
        ids, blocks = [], []
        for block in answer:
            try:
                ids.append(block["id"])  # Even if the rest is unreadable, or every poll would be answered at once.
                reason = block["reason"] or "new runs of this workflow are blocked"
                ends_at = time.monotonic() + block["seconds"]
                blocks.append(_Block(block["workflow"], block["version"], block["environment"], reason, ends_at))
            except (KeyError, TypeError):
                warn_once("block", "Loopwatch could not read a block from the server, and ignores it.")
        has_changed = ids != self.ids
        self.ids, self._blocks = ids, blocks
        return has_changed

    def refusal(self, fields: dict[str, Any]) -> Flag | None:
        """The flag for a new top-level run with these fields, if it is blocked."""
        for block in self._blocks:
            if (
                (block.workflow, block.environment) == (fields.get("workflow", ""), fields.get("environment", ""))
                and block.version in (None, fields.get("version"))
                and block.ends_at > time.monotonic()
            ):
                payload = {"error": "blocked", "reason": block.reason, "trace_id": fields["trace_id"]}
                return Flag("halted", block.reason, fields["trace_id"], payload)
        return None
