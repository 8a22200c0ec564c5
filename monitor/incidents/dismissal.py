"""Marking a finding as not a loop, and silencing its pattern. Both come after the engine, whose levels stay."""

from datetime import datetime

from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from django.urls import reverse

from monitor import audit
from monitor.baselines import rollups
from monitor.incidents import grouping, settling
from monitor.incidents.actions import Conflict, in_utc
from monitor.incidents.ledger import Ledger, locked, tell_pages
from monitor.incidents.patterns import pattern_of
from monitor.models import Finding, Silence
from monitor.models.trace import OPEN_STATUSES


def silences_in_force() -> QuerySet[Silence]:
    return Silence.objects.filter(ended_at=None, until__gt=Now()).order_by("until")


def dismiss(pk: int, actor: str, why: str = "", silence_until: datetime | None = None) -> None:
    """Mark a finding. With `silence_until`, also the others of its incident, and those that come until then."""
    with locked() as ledger:
        finding = Finding.objects.select_related("trace").get(pk=pk)
        if finding.is_about_wait:
            raise Conflict("This finding is about a wait. If such waits are normal, raise the workflow's limit.")
        if finding.is_about_budget:
            raise Conflict("This finding is about tokens. If such traces are normal, raise the workflow's budget.")
        if not finding.dismissed_at:
            finding.dismissed_at, finding.dismissed_by, finding.dismissed_why = ledger.now, actor, why
            _audit(finding, actor, "marked as not a loop", why)
        if silence_until:
            _silence(finding, actor, why, silence_until, ledger)
        finding.save()
        rollups.recount([finding.trace_id])
        settling.settle([finding.incident_id] if finding.incident_id else [], ledger)
        tell_pages([finding.trace_id])


def restore(pk: int, actor: str) -> None:
    """Undo a mark. If a silence in force goes with it, that ends, and the marks it made are undone too."""
    with locked() as ledger:
        finding = Finding.objects.select_related("trace").get(pk=pk)
        if not finding.dismissed_at:
            return
        marked = Q(pk=pk)
        key = pattern_of(finding, finding.trace.workflow, finding.trace.environment).key
        for silence in silences_in_force().filter(Q(key=key) | Q(findings=pk)).distinct():
            _end(silence, actor, ledger)
            marked |= Q(silence=silence, by_silence=True)
        _unmark(Finding.objects.filter(marked))
        _audit(finding, actor, "undid “not a loop” on")


def end_silence(pk: int, actor: str) -> None:
    """The loops that it hid and that still go on count again. Those that are over stay marked."""
    with locked() as ledger:
        silence = Silence.objects.get(pk=pk)
        if not silence.ended_at:
            _end(silence, actor, ledger)
            _unmark(_still_hidden([pk]))


def sweep() -> None:
    """End the silences whose time is up."""
    due = Silence.objects.filter(ended_at=None, until__lte=Now())
    if due.exists():
        with locked() as ledger:
            pks = list(due.values_list("pk", flat=True))
            Silence.objects.filter(pk__in=pks).update(ended_at=ledger.now)
            _unmark(_still_hidden(pks))


def _silence(finding: Finding, actor: str, why: str, until: datetime, ledger: Ledger) -> None:
    pattern = pattern_of(finding, finding.trace.workflow, finding.trace.environment)
    silence = Silence.objects.filter(key=pattern.key, ended_at=None).first() or Silence(
        key=pattern.key, workflow=pattern.workflow, environment=pattern.environment, since=ledger.now
    )
    if not silence.pk or silence.until != until:
        silence.title, silence.actor, silence.why, silence.until = pattern.title, actor, why, until
        silence.save()
        audit.record(actor, "silenced", str(silence), f"Until {in_utc(until)}. {why}".strip(), reverse("silences"))
    finding.silence = silence
    going_on = Q(recovered_at=None, trace__status__in=OPEN_STATUSES)
    others = Finding.objects.filter(settling.CURRENT | going_on, incident__key=pattern.key, dismissed_at=None)
    trace_pks = list(others.values_list("trace_id", flat=True))
    tell_pages(trace_pks)
    rollups.recount(trace_pks)
    others.exclude(pk=finding.pk).update(
        dismissed_at=ledger.now, dismissed_by=actor, dismissed_why=why, silence=silence, by_silence=True
    )


def _end(silence: Silence, actor: str, ledger: Ledger) -> None:
    silence.ended_at = ledger.now
    silence.save()
    audit.record(actor, "ended the silence of", str(silence), link=reverse("silences"))


def _still_hidden(silence_pks: list[int]) -> QuerySet[Finding]:
    return Finding.objects.filter(
        silence__in=silence_pks, by_silence=True, recovered_at=None, trace__status__in=OPEN_STATUSES
    )


def _unmark(findings: QuerySet[Finding]) -> None:
    tell_pages(grouping.store(findings, unmark=True))


def _audit(finding: Finding, actor: str, action: str, why: str = "") -> None:
    audit.record(actor, action, finding.trace.trace_id, why, finding.trace.get_absolute_url())
