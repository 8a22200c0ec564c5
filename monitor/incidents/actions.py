"""What people do with an incident. Each is harmless to repeat."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from monitor import audit, limits
from monitor.incidents.ledger import Action, Ledger, locked
from monitor.models import Incident


class Conflict(Exception):
    """The action does not fit the state of things. Its text is for the person who tried."""


def check_until(until: datetime) -> datetime:
    """The end of a snooze or a silence, or a `ValueError` that says what is wrong with it."""
    if not timezone.now() < until <= timezone.now() + timedelta(days=limits.SNOOZE_DAYS):
        raise ValueError(f"Choose a time in the next {limits.SNOOZE_DAYS} days.")
    return until


def in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def take(pk: int, actor: str) -> None:
    """Say that `actor` is looking at it, in place of whoever was."""
    with _changing(pk) as (incident, ledger):
        _require_unresolved(incident)
        if incident.taken_by != actor:
            note = incident.taken_by and f"From {incident.taken_by}."
            incident.taken_by = actor
            ledger.note(incident, Action.TAKEN, actor, note)
            _audit(incident, actor, "took the incident", note)


def release(pk: int, actor: str) -> None:
    """Only its owner can, so that a page that is out of date cannot undo someone else's taking."""
    with _changing(pk) as (incident, ledger):
        if incident.taken_by == actor:
            incident.taken_by = ""
            ledger.note(incident, Action.RELEASED, actor)
            _audit(incident, actor, "released the incident")
        elif incident.taken_by:
            raise Conflict(f"{incident.taken_by} has taken this incident.")


def snooze(pk: int, actor: str, until: datetime, note: str = "") -> None:
    with _changing(pk) as (incident, ledger):
        _require_unresolved(incident)
        if incident.snoozed_until != until:
            incident.snoozed_until = until
            ledger.note(incident, Action.SNOOZED, actor, note, until)
            _audit(incident, actor, "snoozed the incident", f"Until {in_utc(until)}. {note}".strip())


def wake(pk: int, actor: str) -> None:
    with _changing(pk) as (incident, ledger):
        if incident.state == "snoozed":
            incident.snoozed_until = None
            ledger.note(incident, Action.WOKEN, actor)
            _audit(incident, actor, "ended the snooze of the incident")


def resolve(pk: int, actor: str, note: str = "") -> None:
    """The note of someone who comes second is kept too."""
    with _changing(pk) as (incident, ledger):
        said = incident.changes.filter(action=Action.RESOLVED, at__gte=incident.opened_at, actor=actor, note=note)
        if not incident.resolved_at or (note and not said.exists()):
            incident.snoozed_until = None  # Whoever calls it fixed wants to hear of its return.
            ledger.resolve(incident, actor, note)
            _audit(incident, actor, "resolved the incident", note)


@contextmanager
def _changing(pk: int) -> Iterator[tuple[Incident, Ledger]]:
    with locked() as ledger:
        yield Incident.objects.get(pk=pk), ledger


def _require_unresolved(incident: Incident) -> None:
    if incident.resolved_at:
        raise Conflict("This incident has been resolved.")


def _audit(incident: Incident, actor: str, action: str, why: str = "") -> None:
    audit.record(actor, action, str(incident), why, incident.get_absolute_url())
