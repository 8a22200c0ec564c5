"""Erases what a trace said, wherever it was copied to.

The trace's row stays, with its id, its totals and its halt. Without it a halted agent could go on, and so could its
children.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from django.db import connection, transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Collate, Now
from django.template.defaultfilters import pluralize
from django.urls import reverse

from monitor import audit
from monitor.baselines import rollups
from monitor.control import commanding
from monitor.incidents import ledger, settling
from monitor.models import (
    Analysis,
    AuditEntry,
    Backlog,
    BulkHalt,
    Command,
    Finding,
    Incident,
    OutlineBlock,
    SetAside,
    Silence,
    StoredEvent,
    Trace,
)
from monitor.models.alert import Alert, Delivery
from monitor.models.rule import Decision, Milestone
from monitor.retention import expiry

ERASED = "(erased)"

# UNION ends the walk where a trace is its own ancestor.
_DESCENDANTS = """
    WITH RECURSIVE family AS (
        SELECT id, trace_id FROM monitor_trace WHERE id = %(pk)s
        UNION
        SELECT child.* FROM family, LATERAL (
            SELECT id, trace_id FROM monitor_trace
            WHERE parent_trace_id = family.trace_id AND NOT parent_trace_id = '' OFFSET 0
        ) child
    )
    SELECT id FROM family WHERE id <> %(pk)s
"""
_BLANK: dict[str, object] = {
    "session_id": "",
    "metadata": None,
    "names": "",
    "error": "",
    "waits": [],
    "span_memory": "",
}


@transaction.atomic
def erase(trace: Trace, actor: str, why: str = "", *, with_descendants: bool = False) -> int:
    """Returns the number of traces erased. One that still runs is watched afresh from its next event on."""
    expiry.lock()
    descendants = _descendants(trace)
    pks = [trace.pk, *(descendants if with_descendants else ())]
    StoredEvent.objects.filter(trace__in=pks).delete()  # The slow part, before any lock that ingest would wait for.
    # Take ingest's locks, in its order, and then the workers'.
    locked = Trace.objects.filter(pk__in=pks).select_for_update(no_key=True).order_by(Collate("trace_id", "C"))
    traces = list(locked.only("trace_id", "workflow", "environment"))
    list(Analysis.objects.filter(pk__in=pks).select_for_update(no_key=True).order_by("pk").values_list("pk"))
    for model in (StoredEvent, OutlineBlock, Backlog, Milestone, SetAside):
        model.objects.filter(trace__in=pks).delete()
    Trace.objects.filter(pk__in=pks).update(**_BLANK, erased_at=Now())
    cursor = Trace.objects.filter(pk=OuterRef("pk")).values("events")
    Analysis.objects.filter(pk__in=pks).update(cursor=cursor, state=b"", graph="")
    _erase_findings(traces)
    _erase_commands(pks, descendants)
    _erase_audit(Q(link__in=[one.get_absolute_url() for one in traces]) & ~Q(action="erased"))
    others = f" and {len(pks) - 1:,} descendant{pluralize(len(pks) - 1)}" if len(pks) > 1 else ""
    audit.record(actor, "erased", trace.trace_id + others, why, trace.get_absolute_url())
    ledger.tell_pages(pks)
    return len(pks)


def _descendants(trace: Trace) -> list[int]:
    with connection.cursor() as db:
        db.execute(_DESCENDANTS, {"pk": trace.pk})
        return [pk for (pk,) in db]


def _erase_findings(traces: list[Trace]) -> None:
    """An incident goes with its last finding. One that other traces share holds no word of this one alone."""
    with ledger.locked() as changes:
        findings = Finding.objects.filter(trace__in=traces)
        found = list(findings.values_list("found_at", "incident"))
        if not found:
            return
        _erase_marks(findings)
        incidents = Incident.objects.in_bulk({pk for _, pk in found if pk})
        silences = set(findings.values_list("silence", flat=True))
        findings.delete()
        settling.settle(incidents, changes)
        rollups.recount(trace.pk for trace in traces)
        left = Incident.objects.in_bulk(incidents)
        gone = [incident for pk, incident in incidents.items() if pk not in left]
        _erase_audit(Q(link__in=[incident.get_absolute_url() for incident in gone]), subject=ERASED, link="")
        _erase_silences(Q(pk__in=silences) | Q(key__in=[incident.key for incident in gone]))
        places = {(trace.workflow, trace.environment) for trace in traces}
        _erase_alerts(places, min(at for at, _ in found))
        _erase_reports([" ".join(incident.title.split()) for incident in gone])


def _erase_marks(findings: QuerySet[Finding]) -> None:
    """The reason for a silence that was set from one of these findings, which every finding that it marks repeats."""
    for silence in Silence.objects.filter(findings__in=findings.filter(by_silence=False)).exclude(why="").distinct():
        silence.findings.filter(dismissed_why=silence.why).update(dismissed_why=ERASED)
        _erase_audit(Q(link=reverse("silences"), subject=str(silence)))
        Silence.objects.filter(pk=silence.pk).update(why=ERASED)


def _erase_silences(which: Q) -> None:
    """They stay in force. The title names agents and tools, so it goes unless another trace has the pattern."""
    for silence in Silence.objects.filter(which, ~Exists(Finding.objects.filter(silence=OuterRef("pk")))):
        if not Incident.objects.filter(key=silence.key).exists():
            _erase_audit(Q(link=reverse("silences"), subject=str(silence)), subject=ERASED)
            Silence.objects.filter(pk=silence.pk).update(title=ERASED)


def _erase_commands(pks: list[int], descendants: list[int]) -> None:
    """Halts and pauses stay in force. Guidance that has not been delivered never will be."""
    commanding.lock()
    own = Command.objects.filter(trace__in=pks)
    passed_on = Q(trace__in=descendants, inherited=True, text__in=own.filter(action="halt").values("text"))
    # In the order in which a poll that confirms their delivery locks them.
    commands = Command.objects.filter(Q(trace__in=pks) | passed_on).select_for_update(no_key=True).order_by("pk")
    Command.objects.filter(pk__in=list(commands.values_list("pk", flat=True))).exclude(text="").update(text=ERASED)
    own.filter(action="steer", delivered_at=None).delete()
    # A trace's next finding may take the key of an erased one.
    Decision.objects.filter(trace__in=pks, outcome=Decision.Outcome.DUE, finding_key__isnull=False).delete()
    Decision.objects.filter(trace__in=pks).update(why=ERASED)
    its_others = Trace.objects.filter(bulk_halts=OuterRef("pk"), erased_at=None)
    for halt in BulkHalt.objects.filter(~Exists(its_others), traces__in=pks).exclude(reason="").distinct():
        _erase_audit(Q(link=halt.get_absolute_url()))
        BulkHalt.objects.filter(pk=halt.pk).update(reason=ERASED)


def _erase_audit(which: Q, **columns: str) -> None:
    entries = AuditEntry.objects.filter(which)
    entries.exclude(why="").update(why=ERASED)
    if columns:
        entries.update(**columns)


def _erase_alerts(places: Collection[tuple[str, str]], since: datetime) -> None:
    """A message does not say which trace it quotes, so the quotation goes from all that could have."""
    about = Q(
        *(Q(message__data__incidents__contains=[{"workflow": name, "environment": where}]) for name, where in places),
        _connector=Q.OR,
    )
    alerts = Alert.objects.filter(about, Q(resolved_at=None) | Q(resolved_at__gte=since))
    deliveries = Delivery.objects.filter(about, Q(ended_at=None) | Q(ended_at__gte=since))
    for rows in (alerts, deliveries):
        messages: dict[Any, Any] = dict(rows.values_list("pk", "message"))
        named = {facts["id"] for message in messages.values() for facts in message["data"]["incidents"]}
        stored = set(Incident.objects.filter(pk__in=named).values_list("pk", flat=True))
        for pk, message in messages.items():
            rows.model.objects.filter(pk=pk).update(message=_without_quotes(message, stored))


def _without_quotes(message: dict[str, Any], stored_incidents: set[int]) -> dict[str, Any]:
    incidents = message["data"]["incidents"]
    if incidents[0]["id"] not in stored_incidents:
        message["title"] = f"{message['title'].partition(': ')[0]}: {ERASED}"
    for facts in incidents:
        facts["reason"] = ERASED
        if facts["id"] not in stored_incidents:
            facts["title"] = ERASED
    return message | {"text": "The details were erased with a trace."}


def _erase_reports(titles: list[str]) -> None:
    for title in titles:
        for delivery in Delivery.objects.filter(alert=None, message__text__icontains=title):
            delivery.message["text"] = delivery.message["text"].replace(title, ERASED)
            delivery.save(update_fields=["message"])
