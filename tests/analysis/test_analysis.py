import pytest

from monitor import pipeline
from monitor.analysis import analyser
from monitor.models import Analysis, Backlog, Finding, Workflow
from tests.support.events import failing_calls, message
from tests.support.ingest import forget_states, store
from tests.support.projects import PROJECT

pytestmark = pytest.mark.django_db(transaction=True)


def conclusions(trace):
    return list(trace.findings.values("kind", "level", "index", "evidence", "summary", "recovered_at"))


def test_throwing_the_state_away_changes_no_finding():
    for trace_id in ("kept", "thrown"):
        store(*failing_calls(trace_id))
    pipeline.analyse(10)
    forget_states(PROJECT.traces.get(trace_id="thrown"))
    kept, thrown = (store(*failing_calls(trace_id)) for trace_id in ("kept", "thrown"))
    pipeline.analyse(10)
    assert conclusions(thrown) == conclusions(kept)
    assert len(conclusions(kept)) == 1


def as_an_older_engine_left_it(trace, **fields):
    Finding.objects.filter(trace=trace).update(score=None, engine_level=None, engine_index=None, **fields)
    forget_states(trace, to=b"\x08" + bytes(50))


def test_a_loop_that_runs_through_an_upgrade_stays_one_finding():
    trace = store(*failing_calls("t"))
    pipeline.analyse(10)
    as_an_older_engine_left_it(trace, key=1, index=5)
    before = trace.findings.get()
    store(*failing_calls("t", 2))
    pipeline.analyse(10)
    after = trace.findings.get()
    assert (after.pk, after.level, after.index, after.recovered_at, after.repeats) == (
        before.pk,
        "looping",
        5,
        None,
        10,
    )


def test_an_upgrade_leaves_a_recovered_finding_as_it_was():
    trace = store(*failing_calls("t"))
    pipeline.analyse(10)
    as_an_older_engine_left_it(trace, recovered_at=6)
    before = list(trace.findings.values())
    store(*failing_calls("t", 1))
    pipeline.analyse(10)
    assert list(trace.findings.filter(recovered_at=6).values()) == before
    assert trace.findings.get(recovered_at=None).level == "looping"


def test_a_finding_that_a_rebuilt_engine_does_not_hold_stops_being_safe_to_halt():
    trace = store(*failing_calls("t"), message("t", "Never mind.", role="human"))
    pipeline.analyse(10)
    as_an_older_engine_left_it(trace, recovered_at=None)
    store(message("t"))
    pipeline.analyse(10)
    assert trace.findings.get().recovered_at == 9


def test_a_flood_in_one_trace_does_not_keep_another_waiting():
    flood = store(*failing_calls("flood", analyser.EVENTS_PER_TRACE * 3))
    quiet = store(message("quiet"))
    assert pipeline.analyse(0)
    cursors = dict(Analysis.objects.values_list("trace", "cursor"))
    assert cursors == {flood.pk: analyser.EVENTS_PER_TRACE, quiet.pk: 1}
    assert not pipeline.analyse(30)
    assert not Backlog.objects.exists()


def test_each_workflow_is_analysed_with_its_own_settings():
    Workflow.objects.create(project=PROJECT, name="tolerant", sensitivity="low")
    Workflow.objects.create(project=PROJECT, name="polls", polling_tools=["Status "])
    call = {"kind": "tool", "tool": "status", "args": {"job": 1}, "result": "the shelf holds three boxes"}
    for name in ("usual", "tolerant", "polls"):
        store(*[{"trace_id": name, "workflow": name, **call}] * 6)
    pipeline.analyse(10)
    assert list(Finding.objects.filter(level="looping").values_list("trace__workflow", flat=True)) == ["usual"]


def test_an_event_that_crashes_a_detector_stalls_no_trace(monkeypatch):
    monkeypatch.setattr("monitor.detection.talk.Talk.read", lambda *_: 1 / 0)
    trace = store(message("t"), *failing_calls("t"))
    pipeline.analyse(10)
    assert (Analysis.objects.get().cursor, trace.findings.get().level) == (9, "looping")
