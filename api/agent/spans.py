"""`POST /v1/traces`"""

import asyncio
from collections.abc import Container

from api.agent.http import Request, Response, json_object
from api.errors import Refused
from api.otlp import wire
from api.otlp.conventions import Reading, read_export
from api.otlp.runs import events_of
from monitor.db import Connection, Pool
from monitor.events import Event
from monitor.ingest import intake, storing
from monitor.ingest.totals import Totals

_INLINE_BYTES = 256 * 1024  # Reading more takes long enough to hold up a halt that this process has to deliver.


async def receive_spans(request: Request, pool: Pool) -> Response:
    content_type = _content_type(request)
    if content_type is None:
        raise Refused(415, f"The Content-Type must be {wire.PROTOBUF} or {wire.JSON}.")
    body = await request.body()
    if len(body) > _INLINE_BYTES:
        traces, rejections = await asyncio.to_thread(read_body, body, content_type)
    else:
        traces, rejections = read_body(body, content_type)
    if traces:
        async with intake.of(pool).turn(traces.keys()) as db:
            await store_readings(db, traces)
    return Response(wire.success(rejections, content_type), content_type=content_type)


def status_refusal(refused: Refused, request: Request) -> Response:
    content_type = _content_type(request) or wire.JSON
    return Response(wire.status(refused, content_type), refused.status, content_type, refused.headers)


def read_body(body: bytes, content_type: str) -> tuple[dict[str, list[Reading]], list[str]]:
    """The readings by trace, and the reason for each span that was rejected."""
    export = wire.read_json(json_object(body or b"{}")) if content_type == wire.JSON else wire.read_protobuf(body)
    return read_export(export), export.rejections


async def store_readings(db: Connection, traces: dict[str, list[Reading]]) -> None:
    # A root that has nothing to do with agents matters only if spans that do have come before it.
    plain = {trace_id for trace_id, readings in traces.items() if all(r.role == "other" for r in readings)}
    ignored = plain - await storing.with_spans(db, plain)

    def convert(trace_id: str, trace: Totals, stored: Container[str]) -> list[Event]:
        return events_of(traces[trace_id], trace, stored)

    ids = {trace_id: [r.id for r in readings if r.event] for trace_id, readings in traces.items()}
    await storing.store_spans(db, {trace_id: ids[trace_id] for trace_id in ids.keys() - ignored}, convert)


def _content_type(request: Request) -> str | None:
    sent = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    return sent if sent in (wire.PROTOBUF, wire.JSON, "application/protobuf") else None
