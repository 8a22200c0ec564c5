"""Whether an agent waits between attempts, which tells polling and backoff from spinning."""

import msgspec

from monitor.detection.settings import Settings
from monitor.events import Event

MODEL_PATIENCE = 4  # A gap that ends in a model's answer is mostly the model thinking.
BACKOFF_GROWTH = 1.4
BACKOFF_SECONDS = 0.5
SPIN_SECONDS = 1.0


class Pace(msgspec.Struct, array_like=True):
    ts: float | None = None
    paused_at: int = -1  # The position of the latest event that followed a pause.
    attempt_ts: float | None = None
    gap: float | None = None  # Between the latest two attempts.
    gap_before: float | None = None

    def tick(self, event: Event, position: int, settings: Settings) -> None:
        if event.ts is None:
            return
        patience = MODEL_PATIENCE if event.kind == "llm" and not event.error else 1
        if self.ts is not None and event.ts - self.ts >= settings.pause_seconds * patience:
            self.paused_at = position
        self.ts = event.ts

    def attempt(self, ts: float | None) -> None:
        """Note a tool call or a failed model call."""
        self.gap_before = self.gap
        self.gap = None if ts is None or self.attempt_ts is None else ts - self.attempt_ts
        self.attempt_ts = ts

    def paused_since(self, position: int) -> bool:
        return self.paused_at > position

    def is_backing_off(self) -> bool:
        if self.gap is None or self.gap_before is None:
            return False
        return self.gap >= max(BACKOFF_SECONDS, BACKOFF_GROWTH * self.gap_before)

    def is_spinning(self) -> bool:
        return self.gap is not None and self.gap < SPIN_SECONDS
