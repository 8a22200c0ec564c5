from datetime import timedelta

import pytest
from django.db.models import F

from monitor.actions import incidents as incident_actions
from monitor.models import Command, EventRow, StoredEvent, Trace
from monitor.models.rule import Backtest, BacktestHit
from monitor.rules import backtests, editing, history, results
from tests.support.events import end, model_call
from tests.support.projects import by
from tests.support.rules import STEER_THEN_HALT, backtested, deliver, dry, enforced, feed, hang, laps, progress, terms

pytestmark = pytest.mark.django_db(transaction=True)

POINT = ("trace__trace_id", "action", "position", "steps", "tokens")
RULES = [
    {},
    {"trigger": "suspect"},
    {"kind": "error_retry"},
    {"trigger": "cost", "usd": 0.75},
    {"trigger": "steps", "steps": 9, **STEER_THEN_HALT},
    STEER_THEN_HALT,
]


def fleet():
    return [
        [*laps("runaway", 12), end("runaway", "cap_hit")],
        [*laps("recovers", 7), progress("recovers", 1), progress("recovers", 2), end("recovers")],
        [*laps("brief", 2), progress("brief"), end("brief"), *laps("brief", 1)],
    ]


def points(rows):
    return sorted(rows.values_list(*POINT))


def summary(backtest):
    return results.summarise(backtest.hits.all(), backtests.terms_of(backtest))


def test_live_rules_and_backtests_pick_the_same_steps_whatever_the_batching(monkeypatch):
    monkeypatch.setattr(history, "EVENTS_PER_READ", 5)
    rules, answers = [dry(**fields) for fields in RULES], []
    for batch in (3, 7, 1000):
        Trace.objects.all().delete()
        for events in fleet():
            feed(events, batch)
        answers.append([points(rule.decisions) for rule in rules])
        assert [points(backtested(rule).hits) for rule in rules] == answers[-1]
    assert answers[0] == answers[1] == answers[2]
    assert all(answers[0])
    looping, suspect = answers[0][:2]
    assert suspect[-1][3] < looping[-1][3]  # The finding's own row no longer says when it was only suspect.


@pytest.mark.parametrize(("fields", "batch"), [({"trigger": "suspect"}, 1), ({}, 9), (STEER_THEN_HALT, 1)])
def test_an_enforced_rule_stops_a_trace_where_its_backtest_says(fields, batch):
    rule, events = enforced(**fields), laps("a", 12)
    for start in range(0, len(events), batch):
        feed(events[start : start + batch])
        deliver()
    hits = backtested(rule).hits
    assert points(rule.decisions.filter(outcome="done")) == points(hits)
    if batch == 1:
        assert Command.objects.get(action="halt").steps_before == hits.get(action="halt").steps


def test_it_measures_what_was_spent_after_the_point_and_counts_what_completed():
    feed([*laps("done", 5), model_call("done", model="homemade"), end("done")])
    feed([*laps("failed", 4), end("failed", "failed"), *laps("short", 2), *laps("staged", 9, environment="staging")])
    feed([*laps("old", 9), end("old")])
    Trace.objects.filter(trace_id="old").update(first_event_at=F("first_event_at") - timedelta(days=3))
    backtest = backtested(dry(trigger="steps", steps=3), days=2)
    found = summary(backtest)
    assert (backtest.checked, found.stopped, found.completed) == (3, 2, 1)
    assert (found.tokens, found.usd, found.unpriced) == (4 * 1100, pytest.approx(0.3), 1)


def test_it_owns_up_to_traces_whose_cost_it_cannot_judge():
    feed([*laps("unknown", 1), model_call("unknown", model="homemade"), *laps("cheap", 1)])
    feed([*laps("dear", 12), model_call("dear", model="homemade")])
    backtest = backtested(dry(trigger="cost", usd=0.75))
    assert (summary(backtest).stopped, backtest.unjudged) == (1, 1)


def test_it_owns_up_to_events_that_are_gone_and_traces_out_of_reach():
    feed([*laps("gone"), end("gone"), *laps("spans"), end("spans")])
    StoredEvent.objects.filter(trace__trace_id="gone").delete()
    Trace.objects.filter(trace_id="spans").update(otlp_only=True)
    found = summary(backtested(dry()))
    assert (found.stopped, found.tokens, found.gone, found.at_risk, found.unhaltable) == (0, None, 1, 1, 1)


def test_it_goes_by_stored_findings_and_needs_no_text():
    feed(laps("a"))
    rule = dry()
    before = points(backtested(rule).hits)
    EventRow.objects.filter(kind="tool").update(body='{"trace_id":"a","kind":"tool"}')
    assert points(backtested(rule).hits) == before != []


def test_a_loop_marked_afterwards_counts_against_the_rule_and_a_silenced_one_does_not():
    marked = feed(laps("marked"))
    incident_actions.dismiss(by("ada"), marked.verdict.pk, silence_until=marked.first_event_at + timedelta(days=1))
    feed(laps("silenced"))
    rows = results.rows(backtested(dry()).hits.all(), terms())
    assert [(row.trace.trace_id, row.is_marked) for row in rows] == [("marked", True)]


def test_a_hung_call_that_returned_is_counted_as_completed():
    hang("slow")
    feed([{**progress("slow"), "tool": "fetch", "call_id": "c"}, end("slow")])
    assert summary(backtested(dry(trigger="hung"))).completed == 1


def test_it_resumes_after_a_killed_worker_under_the_terms_that_it_began_with(monkeypatch):
    feed([event for name in "abcde" for event in laps(name)])
    monkeypatch.setattr(backtests, "TRACES_PER_SLICE", 2)
    monkeypatch.setattr(backtests, "SECONDS_PER_TURN", 0)
    rule = dry()
    backtests.start(rule)
    backtests.work()
    progress_made = (Backtest.objects.get().checked, BacktestHit.objects.count())
    with monkeypatch.context() as patch:
        patch.setattr(Backtest, "save", lambda _: exit())
        with pytest.raises(SystemExit):
            backtests.work()
    assert (Backtest.objects.get().checked, BacktestHit.objects.count()) == progress_made
    editing.edit(by("ada"), rule.pk, terms(trigger="steps", steps=1000))
    for _ in range(6):
        backtests.work()
    backtest = Backtest.objects.get()
    assert (backtest.checked, backtest.total, backtest.is_stale, bool(backtest.finished_at)) == (5, 5, True, True)
    assert [hit[0] for hit in points(backtest.hits)] == list("abcde")
