"""What an admin does with a destination. The audit log names what changed, and never a setting's value."""

from typing import Any

from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from monitor import audit
from monitor.alerts import outbox, sending
from monitor.alerts.message import Letter, Message, public_link
from monitor.alerts.transport import Failure, Settings
from monitor.incidents.ledger import locked
from monitor.models.alert import Delivery, Destination

State = Delivery.State

# Each takes the ledger's lock, under which alerts are queued for the destinations as they then are.


def add(kind: str, choices: dict[str, Any], settings: Settings, actor: str) -> Destination:
    with locked() as ledger:
        destination = Destination.objects.create(kind=kind, settings=settings, listens_since=ledger.now, **choices)
        _audit(destination, actor, "added")
    return destination


def change(destination: Destination, choices: dict[str, Any], settings: Settings, actor: str) -> None:
    chosen = [name for name, value in choices.items() if getattr(destination, name) != value]
    reset = [name for name, value in settings.items() if destination.settings.get(name) != value]
    if not chosen and not reset:
        return
    with locked() as ledger:
        row = Destination.objects.filter(pk=destination.pk)
        row.update(settings=settings, **choices)
        if reset:
            row.update(next_try_at=timezone.now())
            destination.deliveries.filter(state=State.WAITING).update(next_try_at=timezone.now())
            # What the old settings could not deliver is triggered anew, if it still goes on.
            heard = destination.deliveries.filter(state__in=[State.SENT, State.WAITING], message__event="trigger")
            lost = destination.alerts.filter(resolved_at=None, deliveries__state=State.FAILED)
            lost.exclude(deliveries__in=heard).update(resolved_at=ledger.now, open_ids=[])
        destination.name = choices["name"]
        _audit(destination, actor, "changed", f"Changed: {', '.join(chosen + reset).replace('_', ' ')}.")


def pause(destination: Destination, actor: str) -> None:
    """What waits is dropped, but for the resolves of alerts that may have arrived."""
    with locked() as ledger:
        if Destination.objects.filter(pk=destination.pk, is_paused=False).update(is_paused=True):
            waiting = destination.deliveries.filter(state=State.WAITING)
            unheard = list(destination.alerts.exclude(deliveries__attempts__gt=0).filter(deliveries__in=waiting))
            dropped = waiting.filter(~Q(message__event="resolve") | Q(alert__in=unheard))
            dropped.update(state=State.DROPPED, ended_at=ledger.now, failure="The destination was paused.")
            destination.alerts.filter(pk__in=[one.pk for one in unheard]).update(resolved_at=ledger.now, open_ids=[])
            _audit(destination, actor, "paused")


def resume(destination: Destination, actor: str) -> None:
    with locked() as ledger:
        paused = Destination.objects.filter(pk=destination.pk, is_paused=True)
        if paused.update(is_paused=False, listens_since=ledger.now):
            _audit(destination, actor, "resumed")


def remove(destination: Destination, actor: str) -> None:
    with locked():
        if Destination.objects.filter(pk=destination.pk).delete()[0]:
            _audit(destination, actor, "removed")


def send_test(destination: Destination, actor: str) -> Failure | None:
    """Sends at once, past whatever waits, and only once."""
    text = f"{actor} sent this to check the destination “{destination.name}”. Nothing is wrong."
    message = Message("test", "Test from Loopwatch", text, public_link(reverse("incidents")))
    delivery = Delivery(destination=destination, message=message.stored(), attempts=1)
    _audit(destination, actor, "sent a test to")
    letter = Letter(str(delivery.key), delivery.queued_at, message)
    failure = sending.attempt(destination.kind, destination.settings, letter)
    delivery.state, delivery.failure = (State.FAILED, str(failure)) if failure else (State.SENT, "")
    delivery.ended_at = timezone.now()
    with locked():
        if Destination.objects.filter(pk=destination.pk).exists():
            delivery.save()
            outbox.note_outcome(destination, failure)
    return failure


def _audit(destination: Destination, actor: str, verb: str, why: str = "") -> None:
    subject = f"{destination.name} ({destination.get_kind_display()})"
    audit.record(actor, f"{verb} the destination", subject, why)
