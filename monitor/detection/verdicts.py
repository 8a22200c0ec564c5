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
    UNFIXED = 13  # A check fails as it did before the latest change.
    TWEAK = 14
    FAREWELL = 15
    PAST_STOP = 16
    STOCK = 17  # "Continue", or the last speaker's own words given back.


CALL_SIGNS = (Sign.FAILED, Sign.EMPTY, Sign.REPEAT, Sign.STALE, Sign.UNFIXED)
TALK_SIGNS = (Sign.ECHO, Sign.RESTATED, Sign.BLANK, Sign.STOCK, Sign.FAREWELL, Sign.PAST_STOP)


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """`firm` waste has no innocent reading once it adds up. `soft` waste has, so alone it never proves a loop."""

    sign: Sign
    firm: float = 0.0
    soft: float = 0.0
    original: int | None = None  # The position of the step that this one repeats.
    error_class: str = ""
    times: int = 1  # How often a chant or a rut has come round.
    moves_on: bool = False  # To another item, or after a wait. That speaks against the waste before it.
    wanders: bool = False  # Another question, or another place to look, and not the next item of a batch.
    is_slight: bool = False  # Progress of a few new words. A loop of talk is over only if more follows.
    is_item: bool = False  # News in the frame of an earlier message, as in batch work.
    is_glaring: bool = False  # Suspect by itself.

    @property
    def is_waste(self) -> bool:
        return self.firm + self.soft > 0


PROGRESS = Verdict(Sign.PROGRESS)
NEWS = Verdict(Sign.NEWS)
NEXT_ITEM = Verdict(Sign.NEWS, is_item=True)
NARRATION = Verdict(Sign.NEUTRAL)  # New talk about calls that go nowhere.
NEUTRAL = Verdict(Sign.NEUTRAL)
