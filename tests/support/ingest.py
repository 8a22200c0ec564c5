"""Ingest inside the test process. Needs `transactional_db`, since it commits on a connection of its own."""

import asyncio

from monitor import db
from monitor.events import clean_event
from monitor.ingest import storing
from monitor.models import Trace


def store(*events, client=None):
    """Store the events as one batch, and return the trace of the first."""

    async def run():
        async with await db.connect() as connection:
            await storing.store(connection, [clean_event(event) for event in events], client)

    asyncio.run(run())
    return Trace.objects.get(trace_id=events[0]["trace_id"])
