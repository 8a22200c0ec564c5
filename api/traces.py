"""The operator routes that list, read and command traces."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Annotated

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import Field

from api import schemas
from api.errors import Refused
from monitor.control import commanding
from monitor.events import clean_text
from monitor.models import Trace

router = Router(tags=["Traces"])

_ANSWERS = {200: schemas.Trace, frozenset({400, 401, 403, 404, 409, 503}): schemas.Error}
_NO_REASON = schemas.Reason(reason=None)
_USUAL_PAUSE = schemas.PauseOrder(reason=None, seconds=None)


class Filters(Schema):
    workflow: str = ""
    status: str = ""
    environment: str = ""
    cursor: Annotated[str, Field(pattern=r"^[0-9]{0,18}$")] = ""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


@router.get("/traces", response={200: schemas.TracePage, frozenset({400, 401, 403, 503}): schemas.Error})
def list_traces(request: HttpRequest, filters: Query[Filters]) -> dict[str, object]:
    """Newest first."""
    wanted = filters.model_dump(include={"workflow", "status", "environment"}, exclude_defaults=True)
    traces = Trace.objects.detailed().filter(**{name: clean_text(value) for name, value in wanted.items()})
    if filters.cursor:
        traces = traces.filter(pk__lt=int(filters.cursor))
    found = list(traces.order_by("-pk")[: filters.limit + 1])
    items = found[: filters.limit]
    return {"items": items, "next": str(items[-1].pk) if len(found) > len(items) else None}


@router.post("/traces/{text:trace_id}/halt", response=_ANSWERS)
def halt(request: HttpRequest, trace_id: str, body: schemas.Reason = _NO_REASON) -> Trace:
    """Stop the trace and all its descendants, for good. Harmless to repeat."""
    return _command(commanding.halt, request, trace_id, body.reason)


@router.post("/traces/{text:trace_id}/pause", response=_ANSWERS)
def pause(request: HttpRequest, trace_id: str, body: schemas.PauseOrder = _USUAL_PAUSE) -> Trace:
    """Hold the trace at its next checkpoint. Unless it is resumed in time, it is halted."""
    limit = timedelta(seconds=body.seconds) if body.seconds else commanding.DEFAULT_PAUSE
    return _command(partial(commanding.pause, limit=limit), request, trace_id, body.reason)


@router.post("/traces/{text:trace_id}/resume", response=_ANSWERS)
def resume(request: HttpRequest, trace_id: str, body: schemas.Reason = _NO_REASON) -> Trace:
    """Let a paused trace go on."""
    return _command(commanding.resume, request, trace_id, body.reason)


@router.post("/traces/{text:trace_id}/steer", response=_ANSWERS)
def steer(request: HttpRequest, trace_id: str, body: schemas.Guidance) -> Trace:
    """Send guidance for the trace's next model call."""
    return _command(commanding.steer, request, trace_id, body.text)


def _read_id_ending_in(action: str) -> Callable[[HttpRequest, str], Trace]:
    def read(request: HttpRequest, trace_id: str) -> Trace:
        return _find(f"{trace_id}/{action}")

    return read


# Paths arrive decoded, so the trace `job%2Fhalt` looks like a command to `job`. Only the method tells them apart.
for _action in ("halt", "pause", "resume", "steer"):
    router.get(f"/traces/{{text:trace_id}}/{_action}", response=_ANSWERS, include_in_schema=False)(
        _read_id_ending_in(_action)
    )


@router.get("/traces/{text:trace_id}", response=_ANSWERS)
def read_trace(request: HttpRequest, trace_id: str) -> Trace:
    """Percent-encode the id."""
    return _find(trace_id)


def _find(trace_id: str, *, in_detail: bool = True) -> Trace:
    traces = Trace.objects.detailed() if in_detail else Trace.objects.only("trace_id", "status", "otlp_only")
    if trace := traces.filter(trace_id=clean_text(trace_id)).first():
        return trace
    raise Refused(404, "There is no trace with this id.")


def _command(act: Callable[[Trace, str, str], bool], request: HttpRequest, trace_id: str, text: str | None) -> Trace:
    trace = _find(trace_id, in_detail=False)
    if not trace.haltable:
        raise Refused(409, "This trace has been seen only through OTLP, which cannot carry a command to the agent.")
    act(trace, request.auth, text or "")  # type: ignore[attr-defined]
    return _find(trace_id)
