"""Whether an agent waits between attempts, which tells polling and backoff from spinning."""

from itertools import pairwise

import msgspec

from monitor.detection.settings import Settings
from monitor.events import Event

REST = 4  # In pauses. A shorter gap before a model speaks may be only the model thinking.
BACKOFF_GROWTH = 1.4
BACKOFF_SECONDS = 0.5
SPIN_SECONDS = 1.0


class Pace(msgspec.Struct, array_like=True):
    ts: float | None = None
    paused_at: int = -1  # The position of the latest event that followed a pause.
    rested_at: int = -1
    attempt_ts: float | None = None
    gaps: list[float] = []  # Between the latest attempts.

    def tick(self, event: Event, position: int, settings: Settings) -> None:
        if event.ts is None:
            return
        pauses = 0 if self.ts is None else (event.ts - self.ts) / 15
        if pauses >= REST:
            self.paused_at = self.rested_at = position
        elif pauses >= 1 and (event.kind != "llm" or event.error):
            self.paused_at = position
        self.ts = event.ts

    def attempt(self, ts: float | None) -> None:
        """Note a tool call or a failed model call."""
        self.gaps = [] if ts is None or self.attempt_ts is None else [*self.gaps[-2:], ts - self.attempt_ts]
        self.attempt_ts = ts

    def paused_since(self, position: int) -> bool:
        return self.paused_at > position

    def is_backing_off(self) -> bool:
        """It takes two rises: a model's latency alone often makes one."""
        if len(self.gaps) < 3 or self.gaps[-1] < BACKOFF_SECONDS:
            return False
        return all(later >= BACKOFF_GROWTH * earlier for earlier, later in pairwise(self.gaps))

    def is_spinning(self) -> bool:
        return bool(self.gaps) and self.gaps[-1] < SPIN_SECONDS
