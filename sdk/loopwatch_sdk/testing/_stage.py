"""How far each stand-in has played, and the point at which all of them refuse to go on."""

import threading
from collections import Counter
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

_SPARE_CALLS = 10
_QUICK_REFUSALS = 100


class Runaway(BaseException):
    """Unwinds an orchestrator that would not end, past any `except Exception`."""


@dataclass(frozen=True)
class Part(Generic[T]):
    """What one stand-in has to play."""

    name: str
    recorded: list[T]
    lap: list[T]  # Empty if it took no part in the loop.

    def at(self, number: int) -> T:
        if number < len(self.recorded):
            return self.recorded[number]
        lap = self.lap or self.recorded[-1:]
        return lap[(number - len(self.recorded)) % len(lap)]

    def allowance(self, laps: int) -> int:
        # A fix may well turn to an agent outside the loop once more, for instance to report that it gave up.
        return len(self.recorded) + (laps * len(self.lap) if self.lap else max(laps, _SPARE_CALLS))


class Stage:
    """One performance. With `laps` of None it never ends."""

    def __init__(self, laps: int | None = None) -> None:
        self.calls: Counter[str] = Counter()
        self.has_reached_loop = False
        self.overrun: str | None = None  # Why the orchestrator is being ended.
        self.is_over = threading.Event()
        self.is_given_up = threading.Event()  # Every attempt to end the orchestrator has failed.
        self.thread: threading.Thread | None = None  # The orchestrator's.
        self._laps = laps
        self._refusals = 0
        self._lock = threading.Lock()

    def play(self, part: Part[T]) -> T:
        with self._lock:
            number = self.calls[part.name]
            if self._laps is not None and number >= part.allowance(self._laps):
                self.stop(f"it called {part.name} more than the {number} times that the replay allows")
            if self.overrun is None:
                self.calls[part.name] += 1
                return part.at(number)
            self._refusals += 1
        is_stubborn = self._refusals > _QUICK_REFUSALS and threading.current_thread() is self.thread
        if is_stubborn and self.is_given_up.wait(0.1):
            # A bare `except:` swallows every signal. Its thread is a daemon, and costs nothing while it waits here.
            threading.Event().wait()
        raise Runaway(self.overrun)

    def stop(self, why: str) -> None:
        self.overrun = self.overrun or why
        self.is_over.set()
