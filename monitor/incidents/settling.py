"""Keeps an incident true to its findings, and closes it when they are over."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet
from django.utils import timezone

from monitor import durations
from monitor.incidents.ledger import Action, Ledger, locked, tell_pages
from monitor.models import Finding, Incident, IncidentChange
from monitor.models.incident import FLEET_KINDS

QUIET = timedelta(hours=1)

CURRENT = Q(seen_at__gte=F("incident__opened_at"))  # Of a finding: it has gone on since its incident last opened.
_LOOP = Q(dismissed_at=None, level="looping")
_UNRECOVERED = Q(dismissed_at=None, recovered_at=None)
_TROUBLE = _LOOP | (_UNRECOVERED & ~Q(trace__status="completed"))
_of_findings = Incident.objects.exclude(kind__in=FLEET_KINDS)  # `monitor.baselines.watch` keeps the others.
_its_findings = Finding.objects.filter(incident=OuterRef("pk"))
_its_current = _its_findings.filter(seen_at__gte=OuterRef("opened_at"))


def sweep() -> None:
    """Close what only the clock or ingest has ended. Any number of workers may run this at once."""
    calmed = _of_findings.filter(~Exists(_its_current.filter(_TROUBLE)), resolved_at=None)
    if not (calmed | _quiet(timezone.now())).exists():
        return
    with locked() as ledger:
        settle(list(calmed.values_list("pk", flat=True)), ledger)
        for incident in _quiet(ledger.now):
            ledger.resolve(incident, "", f"Not seen for {durations.write(QUIET)}.")


def settle(pks: Collection[int], ledger: Ledger) -> None:
    """Call it when findings have joined or left these incidents, or have risen, recovered or been marked."""
    if not pks:
        return
    _of_findings.filter(~Exists(_its_findings), pk__in=pks).delete()
    tallies = (
        Finding.objects.filter(CURRENT, incident__in=pks, incident__resolved_at=None)
        .values("incident")
        .annotate(
            all=Count("pk"),
            marked=Count("dismissed_at"),
            loops=Count("pk", filter=_LOOP),
            trouble=Count("pk", filter=_TROUBLE),
        )
    )
    by_incident = {tally["incident"]: tally for tally in tallies}
    false_starts = []
    for incident in _of_findings.filter(pk__in=pks, resolved_at=None):
        tally = by_incident.get(incident.pk)
        if tally and tally["trouble"]:
            _grade(incident, bool(tally["loops"]), ledger)
        elif tally and tally["marked"]:
            ledger.resolve(incident, "", "What was left of it was marked as not a loop.")
        elif tally and tally["all"] > 1:
            ledger.resolve(incident, "", "Its traces recovered, and none had been looping.")
        else:
            false_starts.append(incident)
    _withdraw(false_starts, ledger)
    ledger.write()


def _quiet(now: datetime) -> QuerySet[Incident]:
    """A hung call adds nothing to its finding, so a trace that is still in trouble is never quiet."""
    alive = Q(trace__status="running", trace__lost_since=None) | Q(trace__last_event_at__gt=now - QUIET)
    going_on = _its_current.filter(_UNRECOVERED, alive)
    return _of_findings.filter(~Exists(going_on), resolved_at=None, last_seen_at__lt=now - QUIET)


def _grade(incident: Incident, has_loop: bool, ledger: Ledger) -> None:
    severity = Incident.Severity.CRITICAL if has_loop else Incident.Severity.WARNING
    if severity != incident.severity:
        incident.severity = severity
        ledger.keep(incident)
        if has_loop:
            ledger.note(incident, Action.ESCALATED, note="A trace is looping.")


def _withdraw(incidents: list[Incident], ledger: Ledger) -> None:
    """Take back an opening that came to nothing: its lone suspect recovered, or its findings were another pattern."""
    if not incidents:
        return
    histories = defaultdict(list)
    for change in IncidentChange.objects.filter(incident__in=incidents):
        histories[change.incident_id].append(change)
    pasts = (
        Finding.objects.filter(~CURRENT, incident__in=incidents, dismissed_at=None)
        .values("incident")
        .annotate(last=Max("seen_at"), loops=Count("pk", filter=_LOOP))
    )
    by_incident = {past["incident"]: past for past in pasts}
    gone, undone = [], []
    for incident in incidents:
        earlier = [change for change in histories[incident.pk] if change.at < incident.opened_at]
        since = histories[incident.pk][len(earlier) :]
        if any(change.actor for change in since):
            ledger.resolve(incident, "", "Its trace recovered, or turned out to have another pattern.")
        elif not earlier:
            gone.append(incident.pk)
        else:
            undone += [change.pk for change in since]
            _close_as_before(incident, earlier)
            if past := by_incident.get(incident.pk):
                incident.last_seen_at = past["last"]
                incident.severity = Incident.Severity.CRITICAL if past["loops"] else Incident.Severity.WARNING
            ledger.keep(incident)
    IncidentChange.objects.filter(pk__in=undone).delete()
    Incident.objects.filter(pk__in=gone).delete()
    tell_pages()


def _close_as_before(incident: Incident, history: list[IncidentChange]) -> None:
    for change in history:
        if change.action in (Action.OPENED, Action.REOPENED):
            incident.opened_at = change.at
        elif change.action == Action.RESOLVED:
            incident.resolved_at, incident.resolved_by = change.at, change.actor
