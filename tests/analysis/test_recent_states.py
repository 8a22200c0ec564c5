"""Most states of the engine are kept out of the write-ahead log, so a crash of Postgres loses them."""

from contextlib import suppress

import pytest

from monitor import detection, pipeline
from monitor.analysis import analyser, claims, cleanup, turns
from monitor.core import sql
from monitor.models import Analysis, RecentState, SetAside, Trace
from tests.support.events import end, failing_calls, message, model_call
from tests.support.incidents import analysed
from tests.support.ingest import store
from tests.support.retention import age, holding

pytestmark = pytest.mark.django_db(transaction=True)

SECRET = "Please send the parcel to my cousin in Zanzibar."


@pytest.fixture
def fed(monkeypatch):
    """The positions of the events that any engine is given."""
    positions, feed = [], detection.Engine.feed

    def noted(engine, event):
        positions.append(engine.position)
        feed(engine, event)

    monkeypatch.setattr(detection.Engine, "feed", noted)
    return positions


def test_their_table_has_no_log():
    assert sql.run("SELECT relpersistence FROM pg_class WHERE relname = 'monitor_recentstate'") == [("u",)]


def test_each_event_is_fed_once_and_few_again_after_a_crash(fed):
    total = turns.LASTING_EVENTS + 7
    for _ in range(total):
        analysed(model_call("t"))
    assert fed == list(range(total))
    fed.clear()
    RecentState.objects.all().delete()
    analysed(model_call("t"))
    assert fed == list(range(turns.LASTING_EVENTS, total + 1))


def test_a_loop_that_spans_a_crash_is_found_though_its_replay_takes_several_turns(monkeypatch):
    calls = failing_calls("t")
    for events in ([model_call("t")], [model_call("t")] * 20, calls[:1]):
        analysed(*events)
    assert RecentState.objects.all().delete()[0] == 1
    monkeypatch.setattr(analyser, "EVENTS_PER_TRACE", 4)
    trace = analysed(*calls[1:])
    finding = trace.findings.get()
    assert (finding.level, finding.onset, finding.repeats) == ("looping", 21, len(calls))
    assert Analysis.objects.get().cursor == trace.events


def test_an_event_that_takes_postgres_down_with_its_worker_is_set_aside(monkeypatch):
    feed = detection.Engine.feed

    def fatal(engine, event):
        if event.kind == "message":
            raise SystemExit
        feed(engine, event)

    monkeypatch.setattr(detection.Engine, "feed", fatal)
    for _ in range(4):
        analysed(model_call("t"))
    trace = store(message("t"), *failing_calls("t"))
    for _ in range(2 * len(claims.Strikes)):
        with suppress(SystemExit):
            pipeline.analyse(60)
        RecentState.objects.all().delete()
        Analysis.objects.update(leased_until=None)
    assert list(SetAside.objects.values_list("position", "error_class")) == [(4, "WorkerLost")]
    assert trace.findings.get().level == "looping"


def test_a_trace_that_has_ended_keeps_none():
    analysed(model_call("t"))
    analysed(model_call("t"))
    assert RecentState.objects.exists()
    analysed(end("t"))
    assert not RecentState.objects.exists()


def expire(trace):
    age(days=31)
    pipeline.expire()


def expire_while_it_runs_on(trace):
    age(days=20)
    analysed(model_call("t"))
    age(days=11)
    pipeline.expire()


def erase(trace):
    cleanup.erase([trace.pk])


def delete(trace):
    Trace.objects.all().delete()


@pytest.mark.parametrize("remove", [expire, expire_while_it_runs_on, erase, delete])
def test_their_text_goes_with_the_events(remove):
    analysed(model_call("t"))
    trace = analysed(message("t", SECRET))
    assert "recentstate.state" in holding("Zanzibar")
    remove(trace)
    assert not holding("Zanzibar") & {"recentstate.state", "analysis.state"}
