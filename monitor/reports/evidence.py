"""How many traces it takes to tell a fix from luck. No Django, database or clock."""

import math
from bisect import bisect_left

LUCK = 0.05  # The chance, at most, that a fix which changed nothing is said to have worked.
FEWEST = 5
UNKNOWN_RATE = 0.05  # What is ruled out where there is no earlier rate.

# One healthy trace in 20 is above the usual range. That range is itself an estimate, so three in 20 are let pass.
_LARGE_SHARE = 0.15
_LARGE_BY_LUCK = 0.01
_MOST = 10**12


def traces_needed(hits: int, traces: int) -> int:
    """The clean traces that show a fall from `hits` in `traces`, by Fisher's exact test.

    Unlike a plain rate, it allows for small counts: 1 of 100 needs more than 100 of 10,000.
    """
    if hits < 1:
        return math.ceil(math.log(LUCK) / math.log1p(-UNKNOWN_RATE))

    def is_enough(clean: int) -> bool:
        return _log_ways(traces, hits) - _log_ways(traces + clean, hits) <= math.log(LUCK) + 1e-9

    return bisect_left(range(min(round(traces / LUCK), _MOST)), True, lo=FEWEST, key=is_enough)


def too_many_large(large: int, traces: int) -> bool:
    """Whether more traces are above the usual range than chance explains."""
    if large <= _LARGE_SHARE * traces:
        return False
    chances = (
        math.exp(_log_ways(traces, k) + k * math.log(_LARGE_SHARE) + (traces - k) * math.log1p(-_LARGE_SHARE))
        for k in range(large, traces + 1)
    )
    return sum(chances) < _LARGE_BY_LUCK


def _log_ways(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
