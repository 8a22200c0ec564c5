"""Whether an agent waits between attempts, which tells polling and backoff from spinning."""

from itertools import pairwise

import msgspec

from monitor.detection.cues import error_class
from monitor.detection.results import looks_up
from monitor.events import Event

IDLE_SECONDS = 2.0  # A pause, where the trace accounts for the time that its model takes.
PAUSE_SECONDS = 15.0  # A pause, where the gap may also hold a model call.
REST_SECONDS = 60.0  # Longer than a model thinks: a schedule.
BEAT_SECONDS = 8.0  # Between messages with nothing else between them.
BACKOFF_STEP, BACKOFF_GROWTH = 1.2, 2.5  # From one gap to the next, and over three.
BACKOFF_SECONDS = 0.3
SPIN_SECONDS = 1.0
POLL_SECONDS = 2.0


class Pace(msgspec.Struct, array_like=True):
    ts: float | None = None
    previous: str = ""  # The kind of the last event.
    previous_tool: str | None = None
    reports_model: bool = False
    paused_at: int = -1  # The position of the latest event that followed a pause.
    rested_at: int = -1
    beat_at: int = -1
    backoff: float = 0.0  # The gap that growing gaps have reached, for as long as they stay near it.
    attempt_ts: float | None = None
    gaps: list[float] = []  # Between the latest attempts.

    def tick(self, event: Event, position: int) -> None:
        if event.ts is not None:
            if self.ts is not None and not self._was_busy(event):
                gap = event.ts - self.ts
                if gap >= REST_SECONDS:
                    self.rested_at = position
                if gap >= BEAT_SECONDS and event.kind == self.previous == "message":
                    self.beat_at = position
                if gap >= self._shortest_pause(event):
                    self.paused_at = position
            self.ts = event.ts
        self.previous, self.previous_tool = event.kind, event.tool
        self.reports_model |= event.kind == "llm"

    def attempt(self, ts: float | None) -> None:
        """Note a tool call or a failed model call."""
        self.gaps = [] if ts is None or self.attempt_ts is None else [*self.gaps[-2:], ts - self.attempt_ts]
        self.attempt_ts = ts
        gap = self.gaps[-1] if self.gaps else 0.0
        self.backoff = gap if self.is_backing_off() else self.backoff * (gap >= self.backoff / 2)

    def paused_since(self, position: int) -> bool:
        return self.paused_at > position

    def is_backing_off(self) -> bool:
        """It takes two rises: a model's latency alone often makes one."""
        if len(self.gaps) < 3 or self.gaps[-1] < BACKOFF_SECONDS:
            return False
        rises = all(later >= BACKOFF_STEP * earlier for earlier, later in pairwise(self.gaps))
        return rises and self.gaps[-1] >= BACKOFF_GROWTH * self.gaps[0]

    def is_spinning(self) -> bool:
        return bool(self.gaps) and self.gaps[-1] < SPIN_SECONDS

    def is_unhurried(self) -> bool:
        return bool(self.gaps) and self.gaps[-1] >= POLL_SECONDS

    def _was_busy(self, event: Event) -> bool:
        """Whether the gap before this event went on the call itself. A slow failure or search is no wait.

        Any other tool that blocks and then answers is left out, since that is how a long poll looks.
        """
        if self.previous == "wait":
            return event.kind == "llm" or (event.kind == "tool" and (bool(event.error) or looks_up(event)))
        return event.kind == "tool" and error_class(event.error or "") == "timeout"

    def _shortest_pause(self, event: Event) -> float:
        if event.kind == "llm":
            return PAUSE_SECONDS if event.error else REST_SECONDS
        # After a call has returned, and before the next is begun or the same is made again, nothing else took time.
        is_again = event.kind == "tool" and event.tool == self.previous_tool and event.batch is None
        is_accounted_for = self.reports_model and self.previous == "tool" and (event.kind == "wait" or is_again)
        return IDLE_SECONDS if is_accounted_for else PAUSE_SECONDS
