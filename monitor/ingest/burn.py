"""How fast a trace has lately been taking steps and spending, in slots of ten seconds by arrival."""

from datetime import datetime
from typing import NamedTuple

SLOT_SECONDS = 10
SLOTS = 18

Slots = list[tuple[int, int, int, float]]  # The slot's number, and its steps, tokens and dollars. Oldest first.


class Rate(NamedTuple):
    """Per minute."""

    usd: float = 0.0
    tokens: float = 0.0
    steps: float = 0.0


def add(slots: Slots, now: datetime, steps: int, tokens: int, usd: float) -> Slots:
    slot = int(now.timestamp() // SLOT_SECONDS)
    if slots and slots[-1][0] >= slot:  # Another web process's clock may be ahead.
        last = slots[-1]
        return [*slots[:-1], (last[0], last[1] + steps, last[2] + tokens, last[3] + usd)]
    return [*(old for old in slots if old[0] > slot - SLOTS), (slot, steps, tokens, usd)]


def last_minute(slots: Slots, now: datetime) -> Rate:
    start = (now.timestamp() - 60) / SLOT_SECONDS
    usd = tokens = steps = 0.0
    for slot, its_steps, its_tokens, its_usd in reversed(slots):
        if (share := min(slot + 1 - start, 1.0)) <= 0:
            break
        usd, tokens, steps = usd + share * its_usd, tokens + share * its_tokens, steps + share * its_steps
    return Rate(usd, tokens, steps)


def series(slots: Slots, now: datetime) -> list[int]:
    """Tokens in each of the latest slots, or steps for a trace that reports no tokens."""
    column = 2 if any(slot[2] for slot in slots) else 1
    by_slot = {slot[0]: int(slot[column]) for slot in slots}
    latest = int(now.timestamp() // SLOT_SECONDS)
    return [by_slot.get(slot, 0) for slot in range(latest - SLOTS + 1, latest + 1)]
