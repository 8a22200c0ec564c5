"""For `templates/alerts/incident.html`, so that the page that includes it need pass only the incident."""

from typing import NamedTuple

from django import template
from django.utils import timezone

from monitor.alerts import routing
from monitor.models import Incident
from monitor.models.alert import Delivery, Destination
from monitor.models.trace import DEMO_ENVIRONMENT

register = template.Library()

_SHOWN = 12


class Told(NamedTuple):
    deliveries: list[Delivery]  # The latest, oldest first.
    why_not: str


@register.simple_tag
def told_of(incident: Incident) -> Told:
    about = Delivery.objects.filter(alert__incident_ids__contains=[incident.pk]).exclude(message__event="update")
    deliveries = list(about.select_related("destination").defer("destination__settings").order_by("-pk")[:_SHOWN])
    return Told(deliveries[::-1], "" if deliveries else _why_not(incident))


def _why_not(incident: Incident) -> str:
    if incident.environment == DEMO_ENVIRONMENT:
        return "The demo alerts nobody."
    listeners = [one for one in Destination.objects.all() if routing.hears(one, incident, is_urgent=True)]
    if not listeners:
        return "Nobody is set to be alerted of this workflow and environment."
    if incident.state == "snoozed":
        return "Nobody is alerted while it is snoozed."
    if not incident.resolved_at and not routing.urgent_among([incident], timezone.now()):
        return f"Nobody was alerted. If it becomes urgent, these will be: {', '.join(map(str, listeners))}."
    return "No alert is on record."
