"""The embedding stage: whether a text means what an earlier one did, in whatever words."""

import math
from collections.abc import Callable
from operator import mul

import msgspec

Embed = Callable[[str], bytes | None]  # A vector of signed bytes, or None for text that the model cannot read.

RECENT = 8
TEXTS_PER_TRACE = 200  # Each costs a hundred times what the rest of an event does.


class Meanings(msgspec.Struct, array_like=True):
    recent: list[tuple[int, bytes]] = []
    used: int = 0

    def nearest(self, topic: int, content: str, embed: Embed | None) -> float:
        """Remember the text, and return its cosine to the most like of the recent ones under this topic."""
        if embed is None or self.used >= TEXTS_PER_TRACE:
            return 0.0
        self.used += 1
        if (vector := embed(content)) is None:
            return 0.0
        cosine = max((_cosine(vector, old) for old_topic, old in self.recent if old_topic == topic), default=0.0)
        self.recent = [*self.recent[1 - RECENT :], (topic, vector)]
        return cosine


def _cosine(one: bytes, other: bytes) -> float:
    a, b = memoryview(one).cast("b"), memoryview(other).cast("b")
    return int(sum(map(mul, a, b))) / (math.sqrt(sum(map(mul, a, a)) * sum(map(mul, b, b))) or 1)
