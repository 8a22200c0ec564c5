"""What a trace has already seen, in bounded space. Forgetting can only make a step look new, never stale."""

import struct

import msgspec

GENERATION = 1500
SIGHTINGS = 128


class Phrases:
    """Trigram hashes in two generations; the older is dropped when the newer is full."""

    def __init__(self, packed: tuple[bytes, bytes] = (b"", b"")) -> None:
        self._old_bytes, self._new_bytes = packed
        self._old, self._new = (set(struct.unpack(f"<{len(part) // 4}I", part)) for part in packed)

    def learn(self, hashes: list[int]) -> float:
        """Remember the hashes, and return the share of them that was new."""
        fresh = [value for value in hashes if value not in self._new]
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
        last = self.seen.pop(fingerprint, None)
        self.seen[fingerprint] = position
        if len(self.seen) > SIGHTINGS:
            del self.seen[next(iter(self.seen))]
        return last
