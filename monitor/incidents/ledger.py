"""The one way to change incidents: under one lock, with a line of history for each change."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from django.db import connection, transaction

from loopwatch.database import idle_limit
from monitor import notices
from monitor.alerts import news
from monitor.alerts.routing import URGENT_IF_SEVERAL
from monitor.models import Incident, IncidentChange
from monitor.models.trace import DEMO_ENVIRONMENT

Action = IncidentChange.Action

_LOCK = int.from_bytes(b"incident")
_NEWS = (Action.OPENED, Action.REOPENED, Action.ESCALATED, Action.SNOOZED, Action.WOKEN, Action.RESOLVED)
_FIELDS = [field.name for field in Incident._meta.fields if not field.primary_key]


class Ledger:
    """Gathers changes, so that they are written in a fixed number of statements."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.has_news = False  # For those who get alerts.
        self._incidents: dict[int, Incident] = {}
        self._changes: list[IncidentChange] = []

    def keep(self, incident: Incident) -> None:
        self._incidents[id(incident)] = incident

    def note(
        self, incident: Incident, action: Action, actor: str = "", note: str = "", until: datetime | None = None
    ) -> None:
        self.keep(incident)
        self._changes.append(
            IncidentChange(incident=incident, at=self.now, action=action, actor=actor, note=note, until=until)
        )

    def resolve(self, incident: Incident, actor: str, note: str) -> None:
        incident.resolved_at, incident.resolved_by, incident.taken_by = self.now, actor, ""
        self.note(incident, Action.RESOLVED, actor, note)

    def write(self) -> None:
        newsworthy = [change.incident for change in self._changes if change.action in _NEWS]
        newsworthy += [one for one in self._incidents.values() if one.kind in URGENT_IF_SEVERAL]
        self.has_news |= any(incident.environment != DEMO_ENVIRONMENT for incident in newsworthy)
        if self._incidents:
            Incident.objects.bulk_create(
                self._incidents.values(), update_conflicts=True, unique_fields=["id"], update_fields=_FIELDS
            )
        if self._changes:
            IncidentChange.objects.bulk_create(self._changes)
            tell_pages()
        self._incidents, self._changes = {}, []


@contextmanager
def locked() -> Iterator[Ledger]:
    """Holds the lock until the outermost transaction ends. Take it after any trace's row, and before any finding's.

    A finding moves between incidents, and even workflows, that are known only once it has been read. Finer locks
    could therefore not be taken in a fixed order.
    """
    with transaction.atomic(savepoint=False), connection.cursor() as db:
        db.execute(f"SELECT clock_timestamp(), {idle_limit(20)} FROM pg_advisory_xact_lock(%s)", [_LOCK])
        ledger = Ledger(db.fetchone()[0])
        yield ledger
        ledger.write()
        if ledger.has_news:  # Last, when the findings that an alert quotes are stored and the incident is settled.
            news.queue_safely(ledger.now)


def tell_pages(trace_pks: Iterable[int] = ()) -> None:
    pks = [0, *trace_pks]  # No trace has the key 0. It wakes the pages that are about all of them.
    transaction.on_commit(lambda: notices.tell_pages(pks, urgent=True))
