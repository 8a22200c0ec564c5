"""What a caller may change about detection."""

import msgspec


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    # Both are measured in waste, of which one plain repeat or repeated failure is 1.
    suspect_at: float = 2.5
    looping_at: float = 4.0
    # A silence this long between two events is taken as deliberate waiting.
    pause_seconds: float = 15.0
