"""What a trace has already seen, in bounded space. Forgetting can only make a step look new, never stale."""

import struct
from itertools import filterfalse
from typing import TypeVar

import msgspec

GENERATION = 1500
SIGHTINGS = 128

Value = TypeVar("Value")


def remember(latest: dict[int, Value], key: int, value: Value, limit: int) -> Value | None:
    """Store the value, forget the oldest past the limit, and return what the key held before."""
    before = latest.pop(key, None)
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]
    return before


class Phrases:
    """Trigram hashes in two generations; the older is dropped when the newer is full."""

    def __init__(self, packed: tuple[bytes, bytes] = (b"", b"")) -> None:
        self._old_bytes = packed[0]
        self._order = list(_unpack(packed[1]))  # Of the newer generation, so that equal states are equal bytes.
        self._old, self._new = set(_unpack(self._old_bytes)), set(self._order)

    def learn(self, hashes: list[int]) -> float:
        """Remember the hashes, and return the share of them that was new."""
        fresh = list(filterfalse(self._new.__contains__, hashes))
        known = len(self._old.intersection(fresh)) if self._old else 0
        self._new.update(fresh)
        self._order += fresh
        if len(self._order) >= GENERATION:
            self._old, self._old_bytes = self._new, self.packed()[1]
            self._new, self._order = set(), []
        return (len(fresh) - known) / len(hashes)

    def packed(self) -> tuple[bytes, bytes]:
        return self._old_bytes, struct.pack(f"<{len(self._order)}I", *self._order)


def _unpack(packed: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(packed) // 4}I", packed)


class Sightings(msgspec.Struct, array_like=True):
    """Where each of the latest fingerprints was last seen."""

    seen: dict[int, int] = {}

    def note(self, fingerprint: int, position: int) -> int | None:
        """Record a sighting, and return the position of the one before it."""
        return remember(self.seen, fingerprint, position, SIGHTINGS)
