"""Finds the laps of a loop in a trace's outline."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import eq

from monitor.analysis.outline import Outline

LONGEST_LAP = 40
_SAMPLE = 200  # The latest steps of a stretch say how long its lap is.
_MOSTLY = 0.6  # The share of a stretch that its laps must cover. A rut in no set order has no laps.
_NEARLY_ALL = 0.9
_WARM_UP = 3  # Laps.


@dataclass(frozen=True)
class Laps:
    """Every occurrence of one run of steps within a stretch. Laps are numbered from 1."""

    outline: Outline
    first_step: int
    letters: str  # Of the stretch, from its first lap on.
    lap: str

    @property
    def size(self) -> int:
        return len(self.lap)

    @cached_property
    def count(self) -> int:
        return self.letters.count(self.lap)

    @cached_property
    def strays(self) -> int:
        """How many steps between the first lap and the last belong to none."""
        return self._last_offset - (self.count - 1) * self.size

    @cached_property
    def is_verbatim(self) -> bool:
        wordings = self.outline.wordings[self.first_step : self.first_step + len(self.letters)]
        return wordings.count(wordings[: self.size]) == self.count

    @property
    def start(self) -> int:
        return self.outline.positions[self.first_step]

    @cached_property
    def folded(self) -> range:
        """The positions after the first lap and before the last. Empty if no lap lies between."""
        if self.count < 3:
            return range(0)
        return range(self.positions(1)[-1] + 1, self.positions(self.count)[0])

    def steps(self, number: int) -> range:
        first = self.first_step + (self._last_offset if number == self.count else self._offset(number))
        return range(first, first + self.size)

    def positions(self, number: int) -> list[int]:
        return [self.outline.positions[step] for step in self.steps(number)]

    def beginning_in(self, positions: range) -> Iterator[tuple[int, int]]:
        """The position and the number of each lap that begins there."""
        low, high = (max(self.outline.step_at(at) - self.first_step, 0) for at in (positions.start, positions.stop))
        number = self.letters.count(self.lap, 0, low + self.size - 1) + 1
        offset = self._offset(number) if number <= self.count else -1
        while 0 <= offset < high:
            yield self.outline.positions[self.first_step + offset], number
            number, offset = number + 1, self.letters.find(self.lap, offset + self.size)

    @cached_property
    def _last_offset(self) -> int:
        return self._offset(self.count)

    def _offset(self, number: int) -> int:
        return len(self.letters) - len(self.letters.split(self.lap, number)[-1]) - self.size


def of_loop(outline: Outline, onset: int, until: int | None) -> Laps | None:
    """Laps that match word for word if there are such; else those in which the same agents do the same things."""
    first = outline.step_at(onset)
    end = len(outline.positions) if until is None else outline.step_at(until)
    for letters, share in ((outline.wordings, _NEARLY_ALL), (outline.roles, _MOSTLY)):
        lap = _commonest_lap(letters[max(first, end - _SAMPLE) : end])
        if not lap:
            continue
        # The onset is the first wasted step, so the lap that it repeats lies before it.
        start = max(first - len(lap), 0)
        # Earlier laps with other words may have been real work, unless they are too few for a detector to tell.
        began = _repeats_since(letters, first, len(lap))
        if letters is outline.wordings or first - began <= _WARM_UP * len(lap):
            start = min(start, began)
        turns = (lap[at:] + lap[:at] for at in range(len(lap)))
        start, lap = min((at, turn) for turn in turns if (at := letters.find(turn, start, end)) >= 0)
        laps = Laps(outline, start, letters[start:end], lap)
        if laps.count > 1 and (laps.count + 1) * laps.size > share * (end - min(start, first)):
            return laps
    return None


def at_the_end(outline: Outline) -> Laps | None:
    """The cycle that a trace was in at its last step, even if it went round only once."""
    roles, end = outline.roles, len(outline.roles)
    tail = roles[-_SAMPLE:]
    repeated = {
        size: len(tail) - size - _repeats_since(tail, len(tail) - size, size)
        for size in range(1, min(LONGEST_LAP, end - 1) + 1)
    }
    size = max(repeated, key=lambda size: (repeated[size] >= size, repeated[size]), default=0)
    if not repeated.get(size):
        return None
    start = end - (end - _repeats_since(roles, end - size, size)) // size * size
    return Laps(outline, start, roles[start:], roles[-size:])


def _commonest_lap(letters: str) -> str:
    sizes = range(1, min(LONGEST_LAP, len(letters) // 2) + 1)
    fits = {size: sum(map(eq, letters, letters[size:])) / (len(letters) - size) for size in sizes}
    best = max(fits.values(), default=0)
    if not best:
        return ""
    size = next(size for size in sizes if fits[size] >= best * _NEARLY_ALL)
    return Counter(letters[at : at + size] for at in range(len(letters) - size + 1)).most_common(1)[0][0]


def _repeats_since(letters: str, start: int, size: int) -> int:
    """How far back from `start` each letter equals the one a lap later."""
    for stride in (1024, 1):
        while start >= stride and letters.startswith(letters[start - stride : start], start - stride + size):
            start -= stride
    return start
