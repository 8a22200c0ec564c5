"""Ingest inside the test process. Needs `transactional_db`, since it commits on a connection of its own."""

import asyncio
from functools import partial

from monitor import pipeline
from monitor.core import db
from monitor.core.events import clean_event
from monitor.ingest import storing
from monitor.models import Analysis, RecentState
from tests.support.projects import PROJECT


def forget_states(trace, to=b""):
    Analysis.objects.filter(trace=trace).update(state=to)
    RecentState.objects.filter(pk=trace.pk).delete()


def store(*events, client=None, project=PROJECT):
    """Store the events as one batch, and return the trace of the first."""

    async def run():
        async with await db.connect() as connection:
            await ingest(connection, [clean_event(event) for event in events], client, project)

    with project.settings().applied():
        asyncio.run(run())
    return project.traces.get(trace_id=events[0]["trace_id"])


async def ingest(connection, events, client=None, project=PROJECT):
    """Returns how many of these cleaned events were new."""
    batches = [await storing.prepare(events, client)]
    stored = await pipeline.ingest(connection, project.pk, partial(storing.append, connection, project.pk, batches))
    return stored.counts[0]
