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
        self._old_bytes, self._new_bytes = packed
        self._old, self._new = (set(struct.unpack(f"<{len(part) // 4}I", part)) for part in packed)

    def learn(self, hashes: list[int]) -> float:
        """Remember the hashes, and return the share of them that was new."""
        fresh = list(filterfalse(self._new.__contains__, hashes))
        novelty = (len(fresh) - len(self._old.intersection(fresh))) / len(hashes)
        self._new.update(fresh)
        self._new_bytes += struct.pack(f"<{len(fresh)}I", *fresh)
        if len(self._new) >= GENERATION:
            self._old, self._old_bytes = self._new, self._new_bytes
            self._new, self._new_bytes = set(), b""
        return novelty

    def packed(self) -> tuple[bytes, bytes]:
        return self._old_bytes, self._new_bytes


class Sightings(msgspec.Struct, array_like=True):
    """Where each of the latest fingerprints was last seen."""

    seen: dict[int, int] = {}

    def note(self, fingerprint: int, position: int) -> int | None:
        """Record a sighting, and return the position of the one before it."""
        return remember(self.seen, fingerprint, position, SIGHTINGS)
