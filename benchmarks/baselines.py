"""Simulated fleets, watched by the code that watches real ones."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from statistics import median
from typing import NamedTuple

from benchmarks import Row
from monitor.baselines import conditions, normal
from monitor.baselines.normal import DAY, HOUR, SLOT, SLOTS, Hour

DAYS = 30
FIRST_HOUR = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp()) // HOUR  # A Monday.
CLOCKS_CHANGE = 20 * DAY
DEVELOPMENT = range(1, 4)
HELD_OUT = range(101, 106)
CAP_SHARE = 0.02
MULTIPLE = 3
CHECKED_EVERY = 60  # Seconds. Live it is 15, which takes three times as long to simulate.


def _daily(hour: int) -> float:
    return 1 + 0.8 * math.sin((hour % DAY - 8) / DAY * math.tau)


def _office(hour: int) -> float:
    return float(8 <= hour % DAY < 18 and hour // DAY % 7 < 5)


class Shape(NamedTuple):
    """A healthy workflow."""

    name: str
    rate: Callable[[int], float]  # Traces an hour, by the local hour since the start.
    sigma: float = 1.0  # Of the logarithm of a trace's tokens.
    seconds: float = 60  # Of a median trace.
    spread: float = HOUR  # The part of an hour in which its traces begin.
    cap_share: float = CAP_SHARE


STEADY = Shape("steady, 100 an hour", lambda hour: 100)
SHAPES = [
    STEADY,
    Shape("busy, 300 an hour by a daily rhythm", lambda hour: 300 * _daily(hour)),
    Shape("quiet, 2 an hour", lambda hour: 2 * _daily(hour)),
    Shape("office hours, 80 an hour", lambda hour: 80 * _office(hour)),
    Shape("very heavy tail, 20 an hour", lambda hour: 20 * _daily(hour), sigma=1.5),
    Shape("nightly batch of 200 long runs", lambda hour: 200 * (hour % DAY == 2), 0.5, 1800, spread=120),
    Shape("often capped (15%), 40 an hour", lambda hour: 40 * _daily(hour), cap_share=0.15),
]


class Fault(NamedTuple):
    """It lasts from the start of `hour` to the end of the run."""

    hour: int
    cap_share: float | None = None
    never_ends: bool = False
    is_silent: bool = False


class Outcome(NamedTuple):
    episodes: list[tuple[str, float]]  # Each kind, and the hours from the start to its beginning.
    budgeted: int  # Healthy traces that ran while there was a budget.
    over_budget: int


class _Tick:
    def __init__(self) -> None:
        self.starts = self.tokens = 0
        self.ends: list[tuple[str, int, float]] = []  # Status, tokens and seconds.


def simulate(
    shape: Shape, seed: int, hours: int = DAYS * DAY, fault: Fault | None = None, every: int = CHECKED_EVERY
) -> Outcome:
    """Time moves in ticks of `every` seconds, each followed by a check."""
    rng, ticks = random.Random(f"{shape.name} {seed}"), defaultdict[int, _Tick](_Tick)
    history: dict[int, Hour] = {}
    memory, learnt = conditions.Memory(), normal.learn(history, FIRST_HOUR)
    episodes, budgeted, over_budget = [], 0, 0
    for offset in range(hours):
        number = FIRST_HOUR + offset
        if number >= learnt.until:
            learnt = normal.learn(history, number)
        healthy = _begin_traces(shape, offset, rng, ticks, every, fault if fault and offset >= fault.hour else None)
        if learnt.tokens:
            budgeted += len(healthy)
            over_budget += sum(tokens > MULTIPLE * learnt.tokens.high for tokens in healthy)
        recent = {n: history[n] for n in range(number - conditions.RECENT_HOURS + 1, number) if n in history}
        hour, sizes, durations = Hour(starts=[0] * SLOTS), Counter[int](), Counter[int]()
        for at in range(number * HOUR // every, (number + 1) * HOUR // every):
            now = (at + 1) * every - 1.0
            if tick := ticks.pop(at, None):
                history[number] = recent[number] = hour
                _add(hour, tick, now, sizes, durations)
            scene = conditions.Scene(now, recent, lambda: history, learnt, None, heard_since=0)
            begun = (kind for kind in conditions.check(scene, memory) if memory.episodes[kind].began_at == now)
            episodes += [(kind, now / HOUR - FIRST_HOUR) for kind in begun]
        hour.sizes, hour.durations = list(sizes.items()), list(durations.items())
    return Outcome(episodes, budgeted, over_budget)


def _begin_traces(
    shape: Shape, offset: int, rng: random.Random, ticks: dict[int, _Tick], every: int, fault: Fault | None
) -> list[int]:
    """Spread an hour's traces over the ticks to come. Returns the tokens of those that will complete."""
    # Both the traffic and the true cap-hit share vary from hour to hour, beyond what chance gives.
    rate = shape.rate(offset + (offset >= CLOCKS_CHANGE)) * rng.gammavariate(25, 1 / 25)
    cap_share = shape.cap_share * rng.gammavariate(11, 1 / 11)
    if fault and fault.cap_share:
        rate, cap_share = shape.rate(offset), fault.cap_share
    healthy: list[int] = []
    if not rate or (fault and fault.is_silent):
        return healthy
    part = rng.expovariate(rate)
    while part < 1:
        began, scale = (FIRST_HOUR + offset) * HOUR + part * shape.spread, rng.lognormvariate(0, shape.sigma)
        tokens, seconds, draw = round(5000 * scale), shape.seconds * scale**0.7, rng.random()
        status = "cap_hit" if draw < cap_share else "failed" if draw > 0.97 else "completed"
        first, last = int(began // every), int((began + seconds) // every)
        ticks[first].starts += 1
        for at in range(first, last + 1):
            ticks[at].tokens += tokens // (last - first + 1)
        if not (fault and fault.never_ends):
            ticks[last].ends.append((status, tokens, seconds))
            if status == "completed":
                healthy.append(tokens)
        part += rng.expovariate(rate)
    return healthy


def _add(hour: Hour, tick: _Tick, now: float, sizes: Counter[int], durations: Counter[int]) -> None:
    hour.traces += tick.starts
    hour.tokens += tick.tokens
    hour.last_event_at = now
    hour.starts[int(now % HOUR // SLOT)] += tick.starts  # type: ignore[index]
    for status, tokens, seconds in tick.ends:
        hour.ended += 1
        hour.cap_hits += status == "cap_hit"
        if status == "completed":
            hour.completions += 1
            hour.last_completed_at = now
            sizes[normal.bucket(tokens)] += 1
            durations[normal.bucket(seconds)] += 1


def minutes_to_catch(kind: str, seed: int, fault: Fault) -> float | None:
    """In the steady workflow. None if the fault's first hour ends without it."""
    outcome = simulate(STEADY, seed, fault.hour + 1, fault)
    return next(((at - fault.hour) * 60 for its, at in outcome.episodes if its == kind and at >= fault.hour), None)


def run() -> Iterator[Row]:
    for shape in SHAPES:
        for label, seeds in (("used in development", DEVELOPMENT), ("held out", HELD_OUT)):
            outcomes = [simulate(shape, seed) for seed in seeds]
            false = [len(outcome.episodes) for outcome in outcomes]
            measure = f"False incidents in {DAYS} days: {shape.name}; {len(seeds)} seeds {label}"
            yield Row(measure, f"{sum(false)} in all, at most {max(false)}", "at most 1 each", max(false) <= 1)
        share = sum(outcome.over_budget for outcome in outcomes) / sum(outcome.budgeted for outcome in outcomes)
        yield Row(f"Healthy traces over the {MULTIPLE}x budget: {shape.name}", f"{share:.2%}", "", None)
    spike = Fault(2 * DAY, cap_share=0.2)
    yield _caught("Cap hits go from 2% to 20%", "cap_spike", range(101, 201), spike)
    yield _caught("Nothing completes", "burn_without_completions", HELD_OUT, Fault(3 * DAY + 12, never_ends=True))
    yield _caught("Traffic stops", "gone_silent", HELD_OUT, Fault(9 * DAY + 12, is_silent=True))


def _caught(what: str, kind: str, seeds: Iterable[int], fault: Fault) -> Row:
    tries = [minutes_to_catch(kind, seed, fault) for seed in seeds]
    caught = [minutes for minutes in tries if minutes is not None]
    result = f"{len(caught)} of {len(tries)}" + (f", median {median(caught):.0f} min" if caught else "")
    return Row(f"{what} at 100 traces an hour: caught in that hour", result, "95%", len(caught) >= 0.95 * len(tries))
