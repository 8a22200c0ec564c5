import pytest

from monitor import analysis
from monitor.models import Analysis, Backlog, Finding
from tests.support.events import failing_calls, message
from tests.support.ingest import store

pytestmark = pytest.mark.django_db(transaction=True)


def conclusions(trace):
    return list(trace.findings.values("kind", "level", "index", "evidence", "summary", "recovered_at"))


def test_throwing_the_state_away_changes_no_finding():
    for trace_id in ("kept", "thrown"):
        store(*failing_calls(trace_id))
    analysis.analyse(10)
    Analysis.objects.filter(trace__trace_id="thrown").update(state=b"")
    kept, thrown = (store(*failing_calls(trace_id)) for trace_id in ("kept", "thrown"))
    analysis.analyse(10)
    assert conclusions(thrown) == conclusions(kept)
    assert len(conclusions(kept)) == 1


def test_a_finding_that_a_rebuilt_engine_does_not_hold_stops_being_safe_to_halt():
    trace = store(*failing_calls("t"))
    analysis.analyse(10)
    Finding.objects.update(key=10**9)
    Analysis.objects.update(state=b"")
    store(*failing_calls("t", 1))
    analysis.analyse(10)
    assert trace.findings.get(key=10**9).recovered_at == 8


def test_a_flood_in_one_trace_does_not_keep_another_waiting():
    flood = store(*failing_calls("flood", analysis.EVENTS_PER_TRACE * 3))
    quiet = store(message("quiet"))
    assert analysis.analyse(0)
    cursors = dict(Analysis.objects.values_list("trace", "cursor"))
    assert cursors == {flood.pk: analysis.EVENTS_PER_TRACE, quiet.pk: 1}
    assert not analysis.analyse(30)
    assert not Backlog.objects.exists()
