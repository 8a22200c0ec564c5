"""What a trace has already seen, in bounded space. Forgetting can only make a step look new, never stale."""

import struct

import msgspec

GENERATION = 2000
SIGHTINGS = 128


class Phrases:
    """Trigram hashes in two generations; the older is dropped when the newer is full."""

    def __init__(self, packed: tuple[bytes, bytes] = (b"", b"")) -> None:
        self._old_bytes, self._new_bytes = packed
        self._old, self._new = (set(struct.unpack(f"<{len(part) // 4}I", part)) for part in packed)

    def learn(self, hashes: list[int]) -> float:
        """Remember the hashes, and return the share of them that was new."""
        fresh = [value for value in hashes if value not in self._new]
        novelty = sum(value not in self._old for value in fresh) / len(hashes)
        self._new.update(fresh)
        self._new_bytes += struct.pack(f"<{len(fresh)}I", *fresh)
        if len(self._new) >= GENERATION:
            self._old, self._old_bytes = self._new, self._new_bytes
            self._new, self._new_bytes = set(), b""
        return novelty

    def packed(self) -> tuple[bytes, bytes]:
        return self._old_bytes, self._new_bytes


class Sighting(msgspec.Struct, array_like=True):
    position: int
    laps: int  # How often it has come back since the trace last made progress.


class Sightings(msgspec.Struct, array_like=True):
    """Where each of the latest fingerprints was last seen."""

    seen: dict[int, Sighting] = {}

    def note(self, fingerprint: int, position: int, progress_at: int) -> Sighting | None:
        """Record a sighting. If it is a repeat, return the previous position and the laps made with this one."""
        last = self.seen.pop(fingerprint, None)
        laps = last.laps + 1 if last and last.position >= progress_at else 0
        self.seen[fingerprint] = Sighting(position, laps)
        if len(self.seen) > SIGHTINGS:
            del self.seen[next(iter(self.seen))]
        return Sighting(last.position, laps) if last else None
