"""Messages wait in Postgres until their destination has taken them."""

from typing import Any

from monitor.alerts.message import Message, public_link
from monitor.models.alert import Delivery, Destination


def queue_report(key: str, title: str, text: str, link: str, payload: dict[str, Any]) -> int:
    """Queue a report for each destination that gets it and has not had this `key`. Returns how many those are.

    `text` is plain, `link` is a path or a URL, and `payload` is the webhook's `data`. A key is remembered for 30 days.
    """
    key = f"report-{key}"
    message = Message("report", title, text, public_link(link), payload).stored()
    untold = Destination.objects.filter(gets_report=True, is_paused=False).exclude(deliveries__key=key)
    deliveries = [Delivery(destination=destination, key=key, message=message) for destination in untold]
    return len(Delivery.objects.bulk_create(deliveries, ignore_conflicts=True))


def deliver_due() -> None:
    pass
