"""A queue with a lane for each trace, so that a flood in one holds up no other. The caller does the locking."""

import itertools
from collections import OrderedDict, deque
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

T = TypeVar("T", bound=tuple[Any, ...])  # Begins with the event's number and its size in bytes.

# A turn is long enough for a whole short trace: the server's work grows with the number of traces in a batch.
_LEAST_TURN_EVENTS = 50
_LEAST_TURN_BYTES = 64 * 1024
_LIGHT_SHARE = 1 / 32


class Lane(Generic[T]):
    __slots__ = ("held_until", "items", "size")

    def __init__(self) -> None:
        self.items: deque[T] = deque()
        self.size = 0
        self.held_until = 0.0


class Lanes(Generic[T]):
    def __init__(self) -> None:
        self.by_trace: OrderedDict[str, Lane[T]] = OrderedDict()  # In the order of their turns.
        self.size = 0

    def __bool__(self) -> bool:
        return bool(self.by_trace)

    def add(self, trace_id: str, item: T) -> None:
        lane = self.by_trace.get(trace_id)
        if lane is None:
            lane = self.by_trace[trace_id] = Lane()
        lane.items.append(item)
        size = item[1]
        lane.size += size
        self.size += size

    def remove_oldest(self, trace_id: str) -> None:
        """Its lane goes to the back."""
        lane = self.by_trace[trace_id]
        size = lane.items.popleft()[1]
        lane.size -= size
        self.size -= size
        if lane.items:
            self.by_trace.move_to_end(trace_id)
        else:
            del self.by_trace[trace_id]

    def remove_lane(self, trace_id: str) -> list[T]:
        lane = self.by_trace.pop(trace_id, None) or Lane()
        self.size -= lane.size
        return list(lane.items)

    def of(self, trace_id: str) -> Sequence[T]:
        return lane.items if (lane := self.by_trace.get(trace_id)) else ()

    def fill(self, trace_id: str, capacity: int, kind: str) -> float:
        """How full it is to this event. An end or a light trace has twice the room, which no flood can take."""
        lane = self.by_trace.get(trace_id)
        is_light = kind == "end" or lane is None or lane.size < capacity * _LIGHT_SHARE
        return self.size / (2 * capacity if is_light else capacity)

    def peek(self, max_events: int, max_bytes: int, now: float = 0) -> list[T]:
        """A share from the front of each lane that is not held, in the order of recording."""
        lanes = [lane for lane in list(self.by_trace.values()) if lane.held_until <= now]
        turn_events = max(max_events // (len(lanes) or 1), _LEAST_TURN_EVENTS)
        turn_bytes = max(max_bytes // (len(lanes) or 1), _LEAST_TURN_BYTES)
        taken: list[T] = []
        for lane in lanes:
            room = turn_bytes
            for item in list(itertools.islice(lane.items, turn_events)):
                if taken and (len(taken) == max_events or item[1] > max_bytes):
                    return sorted(taken)
                taken.append(item)
                max_bytes -= item[1]
                room -= item[1]
                if room <= 0:
                    break
        return sorted(taken)

    def has_up_to(self, number: int) -> bool:
        return any(lane.items[0][0] <= number for lane in list(self.by_trace.values()) if lane.items)
