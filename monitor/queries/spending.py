"""What many traces have lately spent. A process reads a trace again only when it has had an event.

Reading all of a fleet's slots would be a third of the cost of each board.
"""

import struct
import time
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from itertools import starmap

import msgspec
from django.db.models import TextField
from django.db.models.functions import Cast

from monitor.core import sql
from monitor.ingest import burn
from monitor.models import Trace

_DECODER = msgspec.json.Decoder(burn.Slots)
_SLOT = struct.Struct("5d")  # Packed, since walking as many objects takes several times as long.
_LATEST = 60 // burn.SLOT_SECONDS + 2  # A minute begins inside a slot, and a clock may be ahead.

_Read = tuple[int, float, bytes]  # A trace's number of events, its cost and its latest slots.
_GONE: _Read = (0, 0, b"")


class Spending:
    def __init__(self, project_pks: Collection[int], events: Mapping[int, int]) -> None:
        """Of these projects' traces with these keys, which now have so many events."""
        known = _known(int(time.monotonic() // 60))
        moved = sql.keys(pk for pk, count in events.items() if known.get(pk, _GONE)[0] != count)
        traces = Trace.objects.filter(project__in=project_pks, pk__in=moved)
        for pk, count, cost, slots in traces.values_list("pk", "events", "cost_usd", Cast("burn", TextField())):
            known[pk] = count, cost or 0, b"".join(starmap(_SLOT.pack, _DECODER.decode(slots)[-_LATEST:]))
        self._traces = {pk: known.get(pk, _GONE) for pk in events}

    def cost_of(self, pk: int) -> float:
        """Of all its priced calls."""
        return self._traces[pk][1]

    def last_minute(self, now: datetime, pks: Iterable[int] | None = None) -> burn.Rate:
        """Of these traces, or of all."""
        packed = b"".join([self._traces[pk][2] for pk in (self._traces if pks is None else pks)])
        return burn.last_minute(_SLOT.iter_unpack(packed), now)


@lru_cache(maxsize=1)
def _known(minute: int) -> dict[int, _Read]:
    """It starts afresh each minute, and so sheds the traces that have ended."""
    return {}
