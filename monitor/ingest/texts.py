"""Stores a long text once for all the events of a trace that repeat it. The view `monitor_event` puts it back.

A text stays in its event until this process has seen it twice, so a healthy trace pays for no further row. What a
process has forgotten or never saw only costs another copy.
"""

import hashlib
import itertools
from collections.abc import Iterator
from functools import lru_cache
from uuid import UUID

import msgspec

from monitor.core import sql
from monitor.core.db import Connection
from monitor.core.events import Event

LEAST_BYTES = 128  # Referring to a text takes 40.
OWN_COPIES = 2

_FIELDS = ("content", "args", "result", "error")
# The update also locks the row, so retention cannot take a text that an event is about to refer to.
_WRITE = """
    INSERT INTO monitor_sharedtext (trace_id, digest, last_position, member)
    SELECT * FROM unnest(%b::bigint[], %b::uuid[], %b::bigint[], %b::text[])
    ON CONFLICT (trace_id, digest) DO UPDATE SET last_position = excluded.last_position
"""


class Shared:
    """The repeated texts of one transaction, which holds their traces locked."""

    def __init__(self) -> None:
        self._texts: dict[tuple[int, UUID], tuple[int, str]] = {}

    def take_from(self, trace_pk: int, position: int, event: Event, body: bytes) -> tuple[bytes, list[UUID] | None]:
        """The event's JSON without its repeated texts, and their digests."""
        if len(body) < LEAST_BYTES:
            return body, None
        digests = {}
        for name in _FIELDS:
            text = msgspec.json.encode(getattr(event, name))
            if len(text) >= LEAST_BYTES and next(_sightings(hash((trace_pk, name, text)))) >= OWN_COPIES:
                member = b',"%b":%b' % (name.encode(), text)
                digests[name] = digest = UUID(bytes=hashlib.blake2b(member, digest_size=16).digest())
                self._texts[trace_pk, digest] = position, member.decode()
        if not digests:
            return body, None
        return msgspec.json.encode(msgspec.structs.replace(event, **dict.fromkeys(digests))), list(digests.values())

    async def write(self, db: Connection) -> None:
        if self._texts:
            await db.execute(_WRITE, sql.columns((*key, *value) for key, value in self._texts.items()))


@lru_cache(maxsize=20_000)
def _sightings(fingerprint: int) -> Iterator[int]:
    return itertools.count()
