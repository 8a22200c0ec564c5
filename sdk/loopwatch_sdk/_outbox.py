"""The queue between the host's threads and the sender, bounded in bytes.

An event is first *recorded*: a snapshot, which may refer to very long text. A thread that never waits for the network
soon makes it *packed*: cut and encoded. So a slow server cannot make the SDK hold on to the host's large values.
"""

import itertools
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

from ._log import warn_once
from ._snapshot import unread
from ._wire import TEXT_FIELDS, Wire

RECORDED_BYTES = 128 * 1024 * 1024
PACKED_BYTES = 24 * 1024 * 1024
_RECORDED_OVERHEAD = 600
_PACKED_OVERHEAD = 150
_GATHER_SECONDS = 0.04

# The share of a queue that may be full when an event of this kind still gets in. Text goes first, then steps, and
# last what the token count and the trace's status rest on.
_TEXT_SHARE = 0.5
_STEP_SHARE = 0.8
_SHARES = {"start": 0.9, "llm": 0.9, "end": 1.0}


@dataclass
class Origin:
    """What the events of one run share."""

    fields: dict[str, Any]
    dropped: int = 0


class Packed(NamedTuple):
    body: bytes
    origin: Origin
    dropped: int
    number: int


class Outbox:
    def __init__(self, wire: Wire, id_prefix: str) -> None:
        self.wire = wire
        self._id_prefix = id_prefix
        # Re-entrant, because a signal handler or a finaliser may record while this thread holds it.
        self._lock = threading.RLock()
        self._recorded: deque[tuple[Origin, dict[str, Any], int, int, Wire]] = deque()
        self._packed: deque[Packed] = deque()
        self._proofs: deque[Packed] = deque()
        self._recorded_bytes = self._packed_bytes = 0
        self._has_recorded = threading.Event()
        self.has_packed = threading.Event()
        self.last_number = 0
        self.closed = False

    def put(self, origin: Origin, event: dict[str, Any], size: int) -> None:
        with self._lock:
            fill = self._recorded_bytes / RECORDED_BYTES
            if fill > _TEXT_SHARE:
                if not _has_room(event, fill):
                    self._drop(origin, 1)
                    return
                if size > _RECORDED_OVERHEAD:
                    event.update({name: unread() for name in TEXT_FIELDS if event.get(name)})
                    size = 0
            size += _RECORDED_OVERHEAD
            self._recorded_bytes += size
            self.last_number += 1
            self._recorded.append((origin, event, size, self.last_number, self.wire))
            if not self._has_recorded.is_set():
                self._has_recorded.set()

    def pack_until_closed(self) -> None:
        while not self.closed or self._recorded:
            self._has_recorded.wait()
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                self._has_recorded.clear()
            while self._recorded:
                self._pack_oldest()
                if len(self._packed) % 500 == 0:
                    self.has_packed.set()
            self.has_packed.set()

    def _pack_oldest(self) -> None:
        origin, event, size, number, wire = self._recorded[0]
        fill = self._packed_bytes / PACKED_BYTES
        with self._lock:
            dropped, origin.dropped = origin.dropped, 0
        body = None
        if _has_room(event, fill):
            whole = {**origin.fields, **event, "id": f"{self._id_prefix}-{number:x}"}
            if dropped:
                whole["dropped"] = dropped
            try:
                body = wire.pack(whole, shed_text=fill > _TEXT_SHARE)
            except Exception:
                warn_once("pack", "Loopwatch could not encode an event and dropped it.", exc_info=True)
        with self._lock:
            self._recorded.popleft()
            self._recorded_bytes -= size
            if body is None:
                self._drop(origin, dropped + 1)
                return
            self._packed.append(Packed(body, origin, dropped, number))
            self._packed_bytes += len(body) + _PACKED_OVERHEAD
            if event.get("status") == "halted":
                self._proofs.append(self._packed[-1])

    def _drop(self, origin: Origin, count: int) -> None:
        origin.dropped += count
        warn_once("dropped", "Loopwatch is dropping events that it cannot send. Each trace shows how many it lost.")

    def oldest(self, max_events: int, max_bytes: int) -> list[Packed]:
        """The next batch. It stays in the queue until it is settled."""
        batch: list[Packed] = []
        with self._lock:
            for packed in itertools.islice(self._packed, max_events):
                max_bytes -= len(packed.body)
                if batch and max_bytes < 0:
                    break
                batch.append(packed)
        return batch

    def settle(self, batch: list[Packed], lost: list[Packed]) -> None:
        with self._lock:
            for packed in batch:
                self._packed.popleft()
                self._packed_bytes -= len(packed.body) + _PACKED_OVERHEAD
            for packed in lost:
                packed.origin.dropped += packed.dropped + 1
            while self._proofs and self._proofs[0].number <= batch[-1].number:
                self._proofs.popleft()

    def take_proofs(self, after: int) -> list[Packed]:
        """The ends of halted runs that are queued behind event number `after`. They also keep their place."""
        with self._lock:
            proofs = [proof for proof in self._proofs if proof.number > after]
            self._proofs = deque(proof for proof in self._proofs if proof.number <= after)
        return proofs

    def is_settled(self, number: int) -> bool:
        with self._lock:
            return all(queue[0][3] > number for queue in (self._packed, self._recorded) if queue)

    def close(self) -> None:
        self.closed = True
        self._has_recorded.set()


def _has_room(event: dict[str, Any], fill: float) -> bool:
    # The end of a halted run is the operator's proof that it stopped.
    return fill < _SHARES.get(event["kind"], _STEP_SHARE) or event.get("status") == "halted"
