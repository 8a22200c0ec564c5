"""Marking a finding as not a loop, and silences."""

from datetime import timedelta

import pytest
from django.utils import timezone

from monitor.incidents import actions, dismissal, grouping
from monitor.models import AuditEntry, Finding, Incident, Silence
from tests.support.events import end
from tests.support.incidents import analysed, later, loop
from tests.support.ingest import store

pytestmark = pytest.mark.django_db(transaction=True)


def silence(finding):
    dismissal.dismiss(finding.pk, "ann", "a load test", timezone.now() + timedelta(minutes=10))


def marked():
    return set(Finding.objects.exclude(dismissed_at=None).values_list("trace__trace_id", flat=True))


def test_a_mark_outlasts_analysis_keeps_the_level_and_can_be_undone():
    finding = loop("a")
    for actor in ("ann", "bob"):
        dismissal.dismiss(finding.pk, actor, "meant to retry")
    finding = loop("a")
    assert (finding.level, finding.dismissed_by, finding.dismissed_why) == ("looping", "ann", "meant to retry")
    assert finding.incident.state == "resolved"

    for actor in ("bob", "ann"):
        dismissal.restore(finding.pk, actor)
    assert not marked()
    assert Incident.objects.get().state == "open"
    assert list(AuditEntry.objects.order_by("pk").values_list("actor", flat=True)) == ["ann", "bob"]


def test_a_mark_alone_says_nothing_of_other_traces():
    dismissal.dismiss(loop("a").pk, "ann")
    assert loop("b").incident.state == "open"
    assert marked() == {"a"}


def test_a_silence_marks_present_and_later_findings_of_its_pattern_and_place():
    first = loop("a")
    loop("present")
    silence(first)
    newer = loop("later")
    loop("staging", environment="staging")
    loop("other", tool="refund")
    assert marked() == {"a", "present", "later"}
    assert (newer.by_silence, newer.dismissed_by, newer.incident.state) == (True, "ann", "resolved")


@pytest.mark.parametrize(
    "finish", [lambda: later(minutes=11), lambda: dismissal.end_silence(Silence.objects.get().pk, "bob")]
)
def test_when_a_silence_ends_the_loops_that_still_go_on_count_again(finish):
    silence(loop("a"))
    loop("running")
    loop("over")
    analysed(end("over", "cap_hit"))
    finish()
    assert Incident.objects.get().state == "open"
    loop("new")
    assert marked() == {"a", "over"}


def test_undoing_takes_back_the_silence_and_all_its_marks():
    first = loop("a")
    silence(first)
    loop("over")
    analysed(end("over", "cap_hit"))
    dismissal.restore(first.pk, "bob")
    assert not marked()
    assert not dismissal.silences_in_force()


def test_a_silenced_finding_that_sharpens_into_another_pattern_counts():
    silence(loop("a"))
    finding = loop("b")
    finding.kind = "cycle"
    grouping.store([finding])
    assert marked() == {"a"}
    assert Incident.objects.in_state("open").get().kind == "cycle"


def test_a_hang_cannot_be_marked():
    store({"trace_id": "a", "kind": "wait", "on": "llm"})
    later(minutes=6)
    with pytest.raises(actions.Conflict, match="limit"):
        dismissal.dismiss(Finding.objects.get().pk, "ann")
