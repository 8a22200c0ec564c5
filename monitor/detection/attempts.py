"""A rut in calls: each lap does something new to the same things, and one call still comes out as before.

That call is a check that keeps failing in the same words, or an action that keeps making the same thing.
"""

import msgspec

from monitor.detection.call import Call
from monitor.detection.memory import Sightings, remember
from monitor.detection.verdicts import NEUTRAL, PROGRESS, Sign, Verdict

WATCHED = 6
FAIR_FIXES = 4
FAIR_COPIES = 1
PATIENCE = 8  # Calls after which a rut that has not come round again is over.


class Watch(msgspec.Struct, array_like=True):
    exchange: int
    position: int
    laps: int


class Attempts(msgspec.Struct, array_like=True):
    watched: dict[int, Watch] = {}  # By request.
    targets: Sightings = msgspec.field(default_factory=Sightings)
    worked_at: int = -1  # The latest call that passed for progress.
    explored_at: int = -1  # The latest that did so on a new target.
    stuck_on: int | None = None  # The request.
    calls_since: int = 0

    def review(self, call: Call, verdict: Verdict) -> Verdict:
        self.calls_since += 1
        watch = self.watched.pop(call.request, None)
        if watch and watch.exchange == call.exchange and verdict.sign is not Sign.WAITING:
            return self._came_round(call, watch, verdict)
        if call.looks_bad or call.makes_something:
            remember(self.watched, call.request, Watch(call.exchange, call.position, 0), WATCHED)
        if call.request == self.stuck_on:
            self.stuck_on = None
            return PROGRESS
        if verdict.sign is not Sign.PROGRESS:
            return verdict
        self.worked_at = call.position
        if self.targets.note(call.target, call.position) is None:
            self.explored_at, self.stuck_on = call.position, None
        return NEUTRAL if self.stuck_on is not None and self.calls_since <= PATIENCE else verdict

    def _came_round(self, call: Call, watch: Watch, verdict: Verdict) -> Verdict:
        has_worked = self.worked_at > watch.position
        laps = watch.laps // 2 if self.explored_at > watch.position else watch.laps + has_worked
        self.watched[call.request] = Watch(call.exchange, call.position, laps)
        if not has_worked or laps <= (FAIR_FIXES if call.looks_bad else FAIR_COPIES):
            return verdict
        self.stuck_on, self.calls_since = call.request, 0
        sign = Sign.UNFIXED if call.looks_bad else Sign.REPEAT
        return Verdict(sign, firm=1.0, original=watch.position, times=laps)
