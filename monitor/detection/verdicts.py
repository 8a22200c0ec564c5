"""What a step can bring, and how much each kind of waste weighs."""

from enum import IntEnum

import msgspec


class Sign(IntEnum):
    PROGRESS = 0
    NEWS = 1  # New talk. That is progress, unless it only narrates calls that go nowhere.
    NEUTRAL = 2
    WAITING = 3
    REPEAT = 4
    STALE = 5
    EMPTY = 6
    FAILED = 7
    ECHO = 8
    RESTATED = 9
    BLANK = 10
    CHANT = 11
    REFUSED = 12  # By the model's provider.


CALL_SIGNS = (Sign.FAILED, Sign.EMPTY, Sign.REPEAT, Sign.STALE)
TALK_SIGNS = (Sign.ECHO, Sign.RESTATED, Sign.BLANK)


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """`firm` waste has no innocent reading once it adds up. `soft` waste has, so alone it never proves a loop."""

    sign: Sign
    firm: float = 0.0
    soft: float = 0.0
    original: int | None = None  # The position of the step that this one repeats.
    error_class: str = ""
    times: int = 1  # For a chant, how often the words come round.
    moves_on: bool = False  # To another item, or after a wait. That speaks against the waste before it.
    is_glaring: bool = False  # Suspect by itself.

    @property
    def is_waste(self) -> bool:
        return self.firm + self.soft > 0


PROGRESS = Verdict(Sign.PROGRESS)
NEWS = Verdict(Sign.NEWS)
NEUTRAL = Verdict(Sign.NEUTRAL)
