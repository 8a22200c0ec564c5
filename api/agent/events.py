"""`POST /api/v1/events`"""

from api.agent.http import Request, Response, json_response
from api.errors import Refused
from monitor import ingest, limits
from monitor.clients import clean_client
from monitor.db import Pool
from monitor.events import InvalidEvent, clean_event


async def receive_events(request: Request, pool: Pool) -> Response:
    body = await request.json_object()
    batch = body.get("events")
    if not isinstance(batch, list):
        raise Refused(400, "The body needs `events`, a list.")
    if len(batch) > limits.EVENTS_PER_BATCH:
        raise Refused(413, f"The batch is over the limit of {limits.EVENTS_PER_BATCH} events.")
    events, rejected = [], []
    for index, raw in enumerate(batch):
        try:
            events.append(clean_event(raw))
        except InvalidEvent as error:
            rejected.append({"index": index, "reason": str(error)})
    async with pool.connection() as db:
        accepted = await ingest.store(db, events, clean_client(body.get("client")))
    return json_response({"accepted": accepted, "duplicates": len(events) - accepted, "rejected": rejected})
