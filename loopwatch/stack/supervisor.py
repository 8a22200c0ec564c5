"""Starts programs, restarts those that die, and stops them in order."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from loopwatch.stack import StackError
from loopwatch.stack.process import GRACE_SECONDS, Process, Program, say

_TICK = 0.1
_FIRST_DELAY = 0.25
_LONGEST_DELAY = 10.0
_HOPELESS_DELAY = 4.0  # Reached at the fifth death in a row.
_STEADY_AFTER = 10.0


class Interrupted(Exception):
    """Somebody asked the launcher to stop."""


@dataclass
class _Child:
    process: Process
    stage: int
    started: float = field(default_factory=time.monotonic)
    delay: float = 0
    restart_at: float | None = None


class Supervisor:
    """All its work happens on the calling thread, inside `run` and `wait_until`."""

    def __init__(self, on_change: Callable[[dict[str, Any]], None] = lambda children: None) -> None:
        self._children: dict[str, _Child] = {}
        self._on_change = on_change
        self._interrupted = False

    def stop_on_signals(self) -> None:
        # Only a flag is set: an exception could land between starting a child and noting it.
        def interrupt(*_: object) -> None:
            self._interrupted = True

        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, interrupt)
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Respect nohup.
            signal.signal(signal.SIGHUP, interrupt)

    def start(self, program: Program, stage: int) -> None:
        """Keep a program running. Higher stages are stopped first."""
        self._children[program.name] = _Child(Process(program), stage)
        self._changed()

    def run(self, program: Program, failure: str, *, quiet: bool = True) -> list[str]:
        """Run a program to its end and return its lines. A quiet one's are shown only if it fails."""
        lines: list[str] = []
        process = Process(program, lines.append if quiet else None)
        try:
            self.wait_until(lambda: process.exit_code is not None)
        finally:
            process.ask_to_stop()
            process.finish(GRACE_SECONDS)
        if process.exit_code:
            for line in lines:
                process.show(line)
            raise StackError(failure)
        return lines

    def wait_until(self, condition: Callable[[], bool], timeout: float = float("inf")) -> bool:
        deadline = time.monotonic() + timeout
        while not self._interrupted:
            if condition():
                return True
            if time.monotonic() > deadline:
                return False
            for child in self._children.values():
                self._tend(child)
            time.sleep(_TICK)
        raise Interrupted

    def wait_ready(self, name: str, is_ready: Callable[[], bool], timeout: float) -> bool:
        """Wait for a child's first answer, giving up early on one that keeps dying."""
        child = self._children[name]

        def keeps_dying() -> bool:
            return child.delay >= _HOPELESS_DELAY

        return self.wait_until(lambda: keeps_dying() or is_ready(), timeout) and not keeps_dying()

    def _tend(self, child: _Child) -> None:
        now = time.monotonic()
        program = child.process.program
        if child.restart_at is None and (code := child.process.exit_code) is not None:
            child.process.finish()
            steady = now - child.started > _STEADY_AFTER
            child.delay = _FIRST_DELAY if steady else min(max(child.delay * 2, _FIRST_DELAY), _LONGEST_DELAY)
            child.restart_at = now + child.delay
            how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            say(f"{program.name} {how}. Restarting it in {child.delay:g} s.")
        elif child.restart_at is not None and now >= child.restart_at:
            try:
                child.process = Process(program)
            except (StackError, OSError) as error:  # Out of memory, say. The rest of the stack carries on.
                say(str(error))
                child.restart_at = now + _LONGEST_DELAY
                return
            child.started, child.restart_at = now, None
            self._changed()

    def _changed(self) -> None:
        try:
            self._on_change({name: child.process.identity for name, child in self._children.items()})
        except OSError as error:  # A full disk must not take the Halt button down with it.
            say(f"Cannot record the running processes: {error}")

    def stop(self) -> None:
        for stage in sorted({child.stage for child in self._children.values()}, reverse=True):
            processes = [child.process for child in self._children.values() if child.stage == stage]
            for process in processes:
                process.ask_to_stop()
            deadline = time.monotonic() + GRACE_SECONDS
            for process in processes:
                process.finish(max(0, deadline - time.monotonic()))
        self._children.clear()
