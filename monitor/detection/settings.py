"""What a workflow may change about detection. The defaults need no change."""

from typing import Literal

import msgspec

Sensitivity = Literal["low", "normal", "high"]

# In units of waste, of which one plain repeat or repeated failure is 1.
_SUSPECT_AT = {"low": 5.0, "normal": 2.5, "high": 1.5}
_LOOPING_AT = {"low": 8.0, "normal": 4.0, "high": 3.0}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    sensitivity: Sensitivity = "normal"
    polling_tools: frozenset[str] = frozenset()  # Calling these again and again is waiting, whatever the pace.

    @property
    def suspect_at(self) -> float:
        return _SUSPECT_AT[self.sensitivity]

    @property
    def looping_at(self) -> float:
        return _LOOPING_AT[self.sensitivity]
