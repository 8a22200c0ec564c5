"""Which runs the demo's history has, and when. It is seeded."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

from monitor.demo import fleet, healthy, loops, mishaps
from monitor.demo.takes import Part

LENGTH = timedelta(days=14)
DEPLOYED = "support-desk"
GOOD, BAD, FIXED = "1.2.0", "1.3.0", "1.3.1"
RESOLUTION = f"{BAD} shipped with the express carrier's old API key. {FIXED} has the new one, and gives up on a 401."

_HOUR = timedelta(hours=1)
_CALM = 2 * _HOUR  # At the end, so that the board shows only what the live agents do.
_LONGEST_RUN = timedelta(minutes=3)
_PER_HOUR = {DEPLOYED: 10.0, "refunds": 2.0, "invoice-batch": 1.0}  # Averages over a day.
_PER_HOUR_ELSEWHERE = 1.3
_HEALTHY_TAKES, _TROUBLED_TAKES = 20, 100
_BAD_SHARE = 0.4

_BAD_RUNS = [
    *[Part(DEPLOYED, mishaps.track_with_an_old_key)] * 3,
    Part(DEPLOYED, mishaps.track_with_an_old_key, halt_after=31, halt_reason="The carrier refuses our key."),
]
_BACKGROUND = {  # Each part with its share of the workflow's runs.
    workflow: [(Part(workflow, script), 0.02), (Part(workflow, script, 36, "It is going round in circles."), 0.006)]
    for workflow, script in loops.WORKFLOWS.items()
}
_BACKGROUND["refunds"].append((Part("refunds", mishaps.outlast_an_outage), 0.008))
_BACKGROUND["invoice-batch"] = [(Part("invoice-batch", mishaps.take_on_too_much), 0.015)]
_ONCE = {  # By how long before the end.
    timedelta(hours=21): Part("nightly-export", mishaps.wait_for_a_lock, 14 * 60, "The orders table is locked."),
    timedelta(hours=27): Part("nightly-export", mishaps.poll_without_a_pause, not_a_loop="It was waiting for its job."),
}


class Cue(NamedTuple):
    at: datetime
    part: Part
    version: str
    take: int  # Cues that differ only in their time are copies of one run.


class Deploys(NamedTuple):
    bad_at: datetime
    fixed_at: datetime

    @classmethod
    def before(cls, end: datetime) -> "Deploys":
        """On the last day that leaves the fix its 24 hours."""
        day = (end.astimezone(UTC) - timedelta(days=2)).replace(hour=0, minute=0, second=0, microsecond=0)
        return cls(day + 10 * _HOUR, day + 16 * _HOUR)

    @property
    def resolved_at(self) -> datetime:
        return self.fixed_at + timedelta(minutes=10)

    def version(self, workflow: str, at: datetime) -> str:
        if workflow != DEPLOYED or at < self.bad_at:
            return GOOD
        return BAD if at < self.fixed_at else FIXED


def two_weeks(end: datetime) -> list[Cue]:
    deploys = Deploys.before(end)
    cues = [Cue(end - ago, part, GOOD, 0) for ago, part in _ONCE.items()]
    for at, workflow, random in _arrivals(end - LENGTH, end):
        version = deploys.version(workflow, at)
        part = _trouble(workflow, version, random) if at < end - _CALM else None
        cues.append(Cue(at, part, version, random.randrange(_TROUBLED_TAKES)) if part else _well(at, workflow, version))
    return sorted(cues, key=lambda cue: cue.at)


def quiet_spell(since: datetime, until: datetime) -> list[Cue]:
    """For the time in which the demo was not running."""
    cues = [_well(at, workflow, fleet.VERSION) for at, workflow, _ in _arrivals(since, until)]
    return sorted(cues, key=lambda cue: cue.at)


def _well(at: datetime, workflow: str, version: str) -> Cue:
    return Cue(at, Part(workflow, healthy.WORKFLOWS[workflow]), version, at.microsecond % _HEALTHY_TAKES)


def _trouble(workflow: str, version: str, random: Random) -> Part | None:
    if version == BAD:
        return random.choice(_BAD_RUNS) if random.random() < _BAD_SHARE else None
    return next((part for part, share in _BACKGROUND.get(workflow, []) if random.random() < share), None)


def _arrivals(since: datetime, until: datetime) -> Iterator[tuple[datetime, str, Random]]:
    """Busiest in the afternoon, UTC. Each hour has a seed of its own, which also decides how its runs go."""
    hour = since.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
    last_day = until.astimezone(UTC).date()
    while hour < until:
        rhythm = 1 + 0.7 * math.cos((hour.hour - 14) * math.tau / 24)
        for workflow in healthy.WORKFLOWS:
            random = Random(f"{workflow} {(last_day - hour.date()).days} {hour.hour}")
            expected = _PER_HOUR.get(workflow, _PER_HOUR_ELSEWHERE) * rhythm * random.uniform(0.75, 1.25)
            for at in [hour + random.random() * _HOUR for _ in range(int(expected + random.random()))]:
                if since <= at < until - _LONGEST_RUN:
                    yield at, workflow, random
        hour += _HOUR
