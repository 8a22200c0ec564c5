"""Which incidents are urgent, which share a cause, and which destinations hear of them."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from fnmatch import fnmatchcase

from django.db.models import Count, F, Q

from monitor.models import Finding, Incident
from monitor.models.alert import Destination
from monitor.models.trace import DEMO_ENVIRONMENT

SEVERAL = 3
UNNAMED = "(none)"  # The pattern for traces that name no workflow, or no environment.
URGENT_KINDS = ("cap_spike", "burn_without_completions", "spend_limit")
URGENT_IF_SEVERAL = ("hung_call", "over_budget")

_RECENT = timedelta(hours=1)

Cause = int | tuple[str, str, str]


def dead_tool(incident: Incident) -> str:
    """The one tool that fails or hangs in it, if there is one."""
    if len(incident.tools) != 1 or incident.kind == "retry_storm":  # There it is the model that fails.
        return ""
    tool: str = incident.tools[0]
    is_hung = incident.kind == "hung_call" and tool != "tool"  # Which stands for any call that names none.
    return tool if is_hung or incident.error_class else ""


def cause_of(incident: Incident) -> Cause:
    """Incidents with the same cause share an alert."""
    tool = dead_tool(incident)
    return (incident.environment, tool, incident.error_class) if tool else incident.pk


def urgent_among(incidents: Collection[Incident], now: datetime) -> set[int]:
    """Hung traces are counted across the workflows that wait for the same tool."""
    counted = {incident.pk: cause_of(incident) for incident in incidents if incident.kind in URGENT_IF_SEVERAL}
    in_trouble = Finding.objects.filter(
        Q(trace__status="running") | (Q(seen_at__gt=now - _RECENT) & ~Q(trace__status="completed")),
        incident__in=counted,
        seen_at__gte=F("incident__opened_at"),
        recovered_at=None,
        dismissed_at=None,
    )
    traces: Counter[Cause] = Counter()
    for pk, count in in_trouble.values_list("incident").annotate(Count("trace", distinct=True)):
        traces[counted[pk]] += count
    several = {pk for pk, cause in counted.items() if traces[cause] >= SEVERAL}
    critical = Incident.Severity.CRITICAL
    return several | {one.pk for one in incidents if one.severity == critical or one.kind in URGENT_KINDS}


def hears(destination: Destination, incident: Incident, is_urgent: bool) -> bool:
    levels = (Destination.Level.ALL, Destination.Level.URGENT) if is_urgent else (Destination.Level.ALL,)
    return (
        destination.level in levels
        and not destination.is_paused
        and incident.environment != DEMO_ENVIRONMENT
        and (not destination.workflows or _matches(incident.workflow, destination.workflows))
        and _matches(incident.environment, destination.environments) == destination.only_environments
    )


def _matches(name: str, patterns: list[str]) -> bool:
    """In any letter case. Only `*` is special."""
    name = name.strip().casefold() or UNNAMED
    return any(fnmatchcase(name, pattern.casefold().replace("[", "[[]").replace("?", "[?]")) for pattern in patterns)
