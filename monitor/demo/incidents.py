"""The incidents that the history's findings would have opened, each closed long ago."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime

from monitor import durations
from monitor.demo import copies, story
from monitor.incidents import ledger, origin
from monitor.incidents.ledger import Action
from monitor.incidents.patterns import Pattern, pattern_of
from monitor.incidents.settling import QUIET
from monitor.models import Finding, Incident, IncidentChange
from monitor.models.trace import DEMO_ENVIRONMENT


def store(findings: Iterable[Finding], deploys: story.Deploys) -> None:
    """Call it last: the live agents' findings wait for its lock until the commit."""
    patterns: dict[str, Pattern] = {}
    grouped = defaultdict(list)
    for finding in findings:
        pattern = pattern_of(finding, finding.trace.workflow, DEMO_ENVIRONMENT)
        patterns[pattern.key] = pattern
        grouped[pattern.key].append(finding)
    with ledger.locked():
        for key, members in grouped.items():
            incident = _store_incident(patterns[key], sorted(members, key=lambda finding: finding.found_at), deploys)
            Finding.objects.filter(pk__in=[finding.pk for finding in members]).update(incident=incident)
        ledger.tell_pages()


def _store_incident(pattern: Pattern, findings: list[Finding], deploys: story.Deploys) -> Incident:
    is_bad_deploy = pattern.workflow == story.DEPLOYED
    history = list(deploy_history(findings[0].found_at, deploys) if is_bad_deploy else _history(findings))
    incident = Incident.objects.filter(key=pattern.key).first()
    if incident:  # The live agents were quicker. What they opened turns out to be a return.
        history += _taken_out(incident)
    else:
        incident = Incident(key=pattern.key, title=pattern.title, **pattern._asdict())
        is_loop = any(finding.level == "looping" for finding in findings)
        incident.severity = Incident.Severity.CRITICAL if is_loop else Incident.Severity.WARNING
        incident.opened_at = max(change.at for change in history if change.action in (Action.OPENED, Action.REOPENED))
        incident.last_seen_at = max(finding.seen_at for finding in findings)
        incident.resolved_at, incident.resolved_by = history[-1].at, history[-1].actor
    incident.first_seen_at = findings[0].found_at
    incident.began_with = origin.origins([findings[0].trace_id]).get(findings[0].trace_id)
    incident.save()
    for change in history:
        change.incident = incident
    IncidentChange.objects.bulk_create(history)
    return incident


def deploy_history(opened_at: datetime, deploys: story.Deploys) -> Iterator[IncidentChange]:
    yield IncidentChange(at=opened_at, action=Action.OPENED)
    yield IncidentChange(at=(deploys.fixed_at - opened_at) / 2 + opened_at, action=Action.TAKEN, actor=copies.ACTOR)
    yield IncidentChange(at=deploys.resolved_at, action=Action.RESOLVED, actor=copies.ACTOR, note=story.RESOLUTION)


def _history(findings: list[Finding]) -> Iterator[IncidentChange]:
    yield IncidentChange(at=findings[0].found_at, action=Action.OPENED)
    for finding, following in zip(findings, [*findings[1:], None], strict=True):
        if following and following.found_at < finding.seen_at + QUIET:
            continue
        if finding.dismissed_at:
            at, note = finding.dismissed_at, "What was left of it was marked as not a loop."
        else:
            at, note = finding.seen_at + QUIET, f"Not seen for {durations.write(QUIET)}."
        yield IncidentChange(at=at, action=Action.RESOLVED, note=note)
        if following:
            yield IncidentChange(at=following.found_at, action=Action.REOPENED, note="The pattern returned.")


def _taken_out(incident: Incident) -> list[IncidentChange]:
    """Its changes, to be stored anew: they are listed in the order of their keys."""
    changes = list(incident.changes.all())
    incident.changes.all().delete()
    for change in changes:
        change.pk = None
        if change.action == Action.OPENED:
            change.action, change.note = Action.REOPENED, "The pattern returned."
    return changes
