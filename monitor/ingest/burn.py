"""How fast a trace has lately been taking steps and spending, in slots of ten seconds by arrival."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

SLOT_SECONDS = 10
SLOTS = 18


class Slot(NamedTuple):
    number: int
    steps: int
    tokens: int
    usd: float
    unpriced: int = 0  # Calls.


Slots = list[Slot]  # Oldest first.


class Rate(NamedTuple):
    """Per minute."""

    usd: float = 0.0
    tokens: float = 0.0
    steps: float = 0.0
    unpriced: float = 0.0


def add(slots: Slots, now: datetime, steps: int, tokens: int, usd: float, unpriced: int = 0) -> Slots:
    slot = int(now.timestamp() // SLOT_SECONDS)
    if slots and slots[-1][0] >= slot:  # Another web process's clock may be ahead.
        last = slots[-1]
        return [*slots[:-1], Slot(last[0], last[1] + steps, last[2] + tokens, last[3] + usd, last[4] + unpriced)]
    return [*(old for old in slots if old[0] > slot - SLOTS), Slot(slot, steps, tokens, usd, unpriced)]


def last_minute(slots: Iterable[Sequence[float]], now: datetime) -> Rate:
    """Of one trace's slots, or of many traces'."""
    start = (now.timestamp() - 60) / SLOT_SECONDS
    usd = tokens = steps = unpriced = 0.0
    for slot, its_steps, its_tokens, its_usd, its_unpriced in slots:
        if (share := 1.0 if slot >= start else slot + 1 - start) > 0:
            usd, tokens, steps = usd + share * its_usd, tokens + share * its_tokens, steps + share * its_steps
            unpriced += share * its_unpriced
    return Rate(usd, tokens, steps, unpriced)


def series(slots: Slots, now: datetime) -> list[int]:
    """Tokens in each of the latest slots, or steps for a trace that reports no tokens."""
    column = 2 if any(slot[2] for slot in slots) else 1
    by_slot = {slot[0]: int(slot[column]) for slot in slots}
    latest = int(now.timestamp() // SLOT_SECONDS)
    return [by_slot.get(slot, 0) for slot in range(latest - SLOTS + 1, latest + 1)]
