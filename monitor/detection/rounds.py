"""A rut in a long stretch of calls: the agent goes back over old ground in no set order, and hardly learns a thing."""

import msgspec

from monitor.detection.call import Call
from monitor.detection.memory import Sightings
from monitor.detection.verdicts import NEUTRAL, Sign, Verdict

WINDOW = 16
REVISITS = 4
PLACES = 3
FRUITFUL = 5
_BARREN, _FRUITFUL = 0, 1


class Rounds(msgspec.Struct, array_like=True):
    window: list[int] = []  # For each of the latest calls: barren, fruitful, or the exchange that it revisited.
    last_exchange: int = 0
    orders: Sightings = msgspec.field(default_factory=Sightings)  # One exchange after another.
    names: Sightings = msgspec.field(default_factory=Sightings)  # Of files, items and the like, in arguments.

    def review(self, call: Call, verdict: Verdict) -> Verdict:
        names = [argument.fingerprint for argument in call.arguments.values() if not argument.is_text]
        new_names = [name for name in names if self.names.note(name, call.position) is None]
        # The checks that follow each item of a batch come in the same order every time.
        is_routine = self.orders.note(self.last_exchange // 2 ^ call.exchange, call.position) is not None
        self.last_exchange = call.exchange
        if verdict.sign is Sign.PROGRESS and (call.informs or new_names):
            entry = _FRUITFUL
        elif verdict.original is not None and verdict.sign is not Sign.WAITING and not is_routine:
            entry = call.exchange
        else:
            entry = _BARREN
        self.window = [*self.window[1 - WINDOW :], entry]
        if entry == _FRUITFUL or verdict.sign is Sign.WAITING or not self._holds():
            return verdict
        if verdict.sign is Sign.PROGRESS:
            return NEUTRAL
        return (
            msgspec.structs.replace(verdict, firm=max(verdict.firm, 1.0), soft=0.0)
            if verdict.original is not None
            else verdict
        )

    def _holds(self) -> bool:
        revisited = [entry for entry in self.window if entry > _FRUITFUL]
        is_wide = len(revisited) >= REVISITS and len(set(revisited)) >= PLACES
        return is_wide and self.window.count(_FRUITFUL) <= FRUITFUL
