"""One engine, one answer: through ingest, Postgres and the workers' code, and through `scan`."""

import io
import json
import tempfile
from itertools import pairwise

import pytest
from django.core.management import call_command
from hypothesis import example, given, settings
from hypothesis import strategies as st

from monitor import pipeline
from monitor.models import RecentState
from tests.detection import talks
from tests.detection.test_engine import RUNS
from tests.detection.test_kinds import LOOPS
from tests.support.events import new_id
from tests.support.ingest import forget_states, store

FIELDS = ("kind", "level", "summary", "index", "evidence", "recovered_at")


def scanned(events):
    out = io.StringIO()
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as log:
        log.writelines(json.dumps(event) + "\n" for event in events)
        log.flush()
        try:
            call_command("scan", log.name, "--json", stdout=out)
        except SystemExit as stop:
            assert stop.code in (0, 1)
    return [{name: finding[name] for name in FIELDS} for finding in json.loads(out.getvalue())["findings"]]


@pytest.mark.django_db(transaction=True)
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    run=(RUNS | st.sampled_from([run for _, run in LOOPS.values()])).filter(bool),
    cuts=st.sets(st.integers(1, 40), max_size=6),
    forgets_at=st.integers(0, 6),
    crashes_at=st.sets(st.integers(0, 6)),
)
@example(run=talks.STUCK["a stand-off"], cuts={5, 9, 12}, forgets_at=1, crashes_at={0, 2})
def test_any_batching_gives_the_findings_of_scan(run, cuts, forgets_at, crashes_at):
    trace_id = new_id()
    events = [{**event, "trace_id": trace_id} for event in run]
    bounds = [0, *sorted(cut for cut in cuts if cut < len(events)), len(events)]
    for number, (start, end) in enumerate(pairwise(bounds)):
        trace = store(*events[start:end])
        pipeline.analyse(60)
        if number == forgets_at:
            forget_states(trace)
        if number in crashes_at:
            RecentState.objects.all().delete()
    assert list(trace.findings.values(*FIELDS)) == scanned(events)
