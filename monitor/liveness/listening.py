"""Records who was heard and when Loopwatch could hear, and measures silence by that clock."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime, timedelta

from monitor.db import Connection
from monitor.ingest.clients import ClientInfo
from monitor.models import Listening

OUTAGE = timedelta(seconds=6)  # A shorter gap between two ticks of the web processes is only a busy moment.
CATCH_UP = timedelta(seconds=60)  # After an outage, agents need this long to come back and send what they held.
LONGEST_LIMIT = timedelta(days=30)

_TICK = """
    WITH extended AS (
        UPDATE monitor_listening SET until = greatest(until, now())
        WHERE id = (SELECT max(id) FROM monitor_listening) AND until > now() - %(outage)s RETURNING id
    ), forgotten AS (
        DELETE FROM monitor_listening WHERE until < now() - %(kept)s AND NOT EXISTS (SELECT FROM extended)
    )
    INSERT INTO monitor_listening (since, until) SELECT now(), now() WHERE NOT EXISTS (SELECT FROM extended)
"""
# Both write in order of id, so that two of them cannot deadlock.
_CLIENTS = """
    INSERT INTO monitor_client (id, host, pid, polled_at)
    SELECT *, now() FROM unnest(%b::text[], %b::text[], %b::bigint[]) ORDER BY 1
    ON CONFLICT (id) DO UPDATE SET polled_at = now()
"""
_LISTED = """
    INSERT INTO monitor_heartbeat (trace_id, at)
    SELECT DISTINCT t.id, now()
    FROM unnest(%b::text[], %b::text[]) AS listed(trace_id, client) JOIN monitor_trace t USING (trace_id)
    WHERE t.ended_at IS NULL AND NOT listed.client = ANY(t.client_ids) ORDER BY 1
    ON CONFLICT (trace_id) DO UPDATE SET at = now()
"""


async def tick(db: Connection) -> None:
    """Note that agents can be heard now."""
    await db.execute(_TICK, {"outage": OUTAGE, "kept": LONGEST_LIMIT * 2})


async def hear(db: Connection, polls: Collection[tuple[ClientInfo | None, Collection[str]]]) -> None:
    """Record the heartbeats of these polls, each given as its client and the traces that it lists."""
    if clients := {client.id: client for client, _ in polls if client}:
        await db.execute(_CLIENTS, _columns(clients.values()))
    if listed := [(trace_id, client.id if client else "") for client, traces in polls for trace_id in traces]:
        await db.execute(_LISTED, _columns(listed))


def _columns(rows: Iterable[tuple[object, ...]]) -> list[list[object]]:
    return [list(column) for column in zip(*rows, strict=True)]


class Clock:
    """A clock that stands still while Loopwatch cannot hear."""

    def __init__(self) -> None:
        self._stretches = list(Listening.objects.order_by("-id").values_list("since", "until"))
        self._cutoffs: dict[timedelta, datetime] = {}

    def has_run(self, limit: timedelta, since: datetime) -> bool:
        """Whether Loopwatch has listened for `limit` since that moment."""
        if limit not in self._cutoffs:
            self._cutoffs[limit] = self._cutoff(limit)
        return since <= self._cutoffs[limit]

    def _cutoff(self, limit: timedelta) -> datetime:
        left, reached = limit, datetime.max.replace(tzinfo=UTC)
        for number, (since, until) in enumerate(self._stretches):
            until = min(until, reached)  # Two processes that start together may each begin a stretch.
            if until - since >= left:
                return until - left
            heard = max(until - since, timedelta(0))
            if number == 0 and heard < CATCH_UP:
                break
            left, reached = left - heard, min(since, reached)
        return datetime.min.replace(tzinfo=UTC)
