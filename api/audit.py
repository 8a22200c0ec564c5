"""The operator route that reads the audit log."""

from datetime import date, datetime
from typing import Annotated

from django.http import HttpRequest
from ninja import Query, Router, Schema
from pydantic import Field

from api import schemas
from monitor import audit

router = Router(tags=["Audit log"])


class AuditFilters(Schema):
    q: Annotated[str, Field(max_length=500)] = ""
    actor: str = ""
    since: date | None = None
    until: date | None = None
    cursor: Annotated[str, Field(pattern=r"^[0-9]{0,18}$")] = ""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100


class AuditEntry(Schema):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    why: str
    link: str


class AuditPage(Schema):
    items: list[AuditEntry]
    next: str | None


@router.get("/audit", response={200: AuditPage, frozenset({400, 401, 403, 503}): schemas.Error})
def list_audit(request: HttpRequest, filters: Query[AuditFilters]) -> dict[str, object]:
    """Newest first. `since` and `until` are days in UTC, both included."""
    before = int(filters.cursor) if filters.cursor else None
    items, older = audit.search(filters.limit, before=before, **filters.model_dump(exclude={"cursor", "limit"}))
    return {"items": items, "next": str(older) if older else None}
