"""The engine's conclusion about a stretch of a trace."""

from typing import Literal

import msgspec

from monitor.detection.graph import Node

Level = Literal["suspect", "looping"]


class Finding(msgspec.Struct, kw_only=True):
    """One loop. Its level may rise and its kind may sharpen while it lasts."""

    key: int  # Unique in the trace, and the same after a replay.
    kind: str
    level: Level
    index: int  # The position at which it reached `level`.
    evidence: list[int]
    recovered_at: int | None
    onset: int  # The position of the first wasted step.
    summary: str
    cause: str
    fix: str
    cycle: list[Node]  # Empty if the steps do not come round, as in ever deeper delegation.
    repeats: int
    error_class: str
    wasted_tokens: int
    wasted_usd: float | None
