"""The operator routes that halt many traces at once and block new ones."""

from datetime import datetime, timedelta
from typing import Annotated

from django.http import HttpRequest
from ninja import Field, Path, Query, Router, Schema

from api import schemas
from api.errors import Refused
from monitor import limits, models
from monitor.control import blocks, bulk
from monitor.events import clean_text
from monitor.search import TraceFilter

router = Router(tags=["Bulk halts and blocks"])

_ERRORS = {frozenset({400, 401, 403, 404, 413, 503}): schemas.Error}
_NO_REASON = schemas.Reason(reason=None)
_Key = Annotated[int, Field(ge=0, le=2**63 - 1)]


class Choice(Schema):
    incident: _Key | None = None
    q: str = ""
    workflow: str = ""
    version: str = ""
    environment: str = ""
    session: str = ""
    status: str = ""
    state: str = ""
    finding: str = ""


class Preview(Schema):
    trace_ids: list[str] = Field(description="The running traces chosen, then their running descendants.")
    more: bool = Field(description="Whether more match than one bulk halt takes.")


class Order(schemas.Reason):
    trace_ids: list[str] = Field(min_length=1)


class Outcome(Schema):
    trace_id: str
    result: bulk.Result


class BulkHalt(Schema):
    id: int
    reason: str
    requested_at: datetime
    results: list[Outcome]

    @staticmethod
    def resolve_results(made: models.BulkHalt) -> list[bulk.Member]:
        return bulk.results(made)


class NewBlock(schemas.Reason):
    workflow: str = Field(min_length=1, max_length=limits.NAME_CHARS)
    version: str | None = Field(None, max_length=limits.NAME_CHARS, description="Null for every version.")
    environment: str | None = Field(None, max_length=limits.NAME_CHARS, description="Null for traces that name none.")
    seconds: int = Field(ge=1, le=limits.BLOCK_SECONDS)


class Block(Schema):
    id: int
    workflow: str
    version: str | None
    environment: str
    reason: str
    created_at: datetime
    until: datetime
    lifted_at: datetime | None
    refused: int = Field(description="The runs that it has halted.")

    @staticmethod
    def resolve_version(block: models.Block) -> str | None:
        return block.version or None


class Blocks(Schema):
    items: list[Block]


@router.get("/halts/preview", response={200: Preview, **_ERRORS})
def preview_halt(request: HttpRequest, choice: Query[Choice]) -> dict[str, object]:
    """What halting an incident or a filter would stop. It changes nothing."""
    if unknown := request.GET.keys() - Choice.model_fields.keys():  # Ignoring a misspelt one would widen the set.
        raise Refused(400, f"There is no filter `{clean_text(min(unknown))}`.")
    if empty := [name for name, value in request.GET.items() if not str(value).strip()]:  # As from an unset variable.
        raise Refused(400, f"The filter `{min(empty)}` is empty. Leave it out to match everything.")
    chosen = TraceFilter(request.GET)
    for name, problems in chosen.errors.items():
        raise Refused(400, f"`{name}`: {problems[0]}")
    traces = bulk.matching(chosen) if choice.incident is None else chosen.apply(bulk.of_incident(choice.incident))
    found = bulk.preview(traces)
    return {"trace_ids": [member.trace_id for member in found.members], "more": found.is_cut}


@router.post("/halts", response={200: BulkHalt, **_ERRORS})
def halt_many(request: HttpRequest, body: Order) -> models.BulkHalt:
    """Halt exactly these traces, each with its descendants. If an id is unknown, none is halted."""
    if len(body.trace_ids) > limits.TRACES_PER_BULK_HALT:
        raise Refused(413, f"A bulk halt takes at most {limits.TRACES_PER_BULK_HALT:,} traces.")
    wanted = set(map(clean_text, body.trace_ids))
    found = dict(models.Trace.objects.filter(trace_id__in=wanted).values_list("trace_id", "pk"))
    if unknown := wanted - found.keys():
        raise Refused(404, f"There is no trace with the id `{min(unknown)[: limits.TRACE_ID_CHARS]}`.")
    return bulk.halt(found.values(), _actor(request), body.reason or "")


@router.get("/halts/{int:halt_id}", response={200: BulkHalt, **_ERRORS})
def read_bulk_halt(request: HttpRequest, halt_id: Path[_Key]) -> models.BulkHalt:
    """What has become of each trace by now."""
    if made := models.BulkHalt.objects.filter(pk=halt_id).first():
        return made
    raise Refused(404, "There is no bulk halt with this id.")


@router.get("/blocks", response={200: Blocks, **_ERRORS})
def list_blocks(request: HttpRequest) -> dict[str, object]:
    """Those in force, oldest first."""
    return {"items": models.Block.objects.in_force().counted().order_by("pk")}


@router.post("/blocks", response={200: Block, **_ERRORS})
def block(request: HttpRequest, body: NewBlock) -> models.Block:
    """Refuse new traces of a workflow for a time. Harmless to repeat."""
    if problem := blocks.wrong_environment(body.workflow, body.environment or ""):
        raise Refused(400, problem)
    target = (body.workflow, body.version or "", body.environment or "")
    return _find(blocks.block(*target, timedelta(seconds=body.seconds), _actor(request), body.reason or "").pk)


@router.post("/blocks/{int:block_id}/lift", response={200: Block, **_ERRORS})
def lift(request: HttpRequest, block_id: Path[_Key], body: schemas.Reason = _NO_REASON) -> models.Block:
    """Let new traces start again. Harmless to repeat."""
    blocks.lift(_find(block_id), _actor(request), body.reason or "")
    return _find(block_id)


def _find(block_id: int) -> models.Block:
    if found := models.Block.objects.counted().filter(pk=block_id).first():
        return found
    raise Refused(404, "There is no block with this id.")


def _actor(request: HttpRequest) -> str:
    return str(request.auth)  # type: ignore[attr-defined]
