from itertools import count

import psycopg
import pytest
from django.db import transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwatch.database import conninfo
from monitor import pipeline
from monitor.core import limits, sql
from monitor.core.events import clean_event
from monitor.ingest import texts, traces
from monitor.models import EventRow, SharedText, StoredEvent
from tests.support.events import failing_calls, message
from tests.support.incidents import analysed
from tests.support.ingest import store
from tests.support.retention import age, holding, positions

pytestmark = pytest.mark.django_db(transaction=True)

LONG = "Please send the parcel to my cousin in Zanzibar. " * 20
_ids = count()


@pytest.fixture(autouse=True)
def _new_process():
    texts._sightings.cache_clear()


def read(trace):
    return [StoredEvent.decode(row.body) for row in trace.stored.order_by("position")]


def test_a_loop_stores_its_text_three_times_and_is_still_found():
    events = failing_calls("t", 40, args={"note": LONG}, error=f"Refused: {LONG}")
    store(*events[:5])
    trace = analysed(*events[5:])
    assert EventRow.objects.filter(body__contains="Zanzibar").count() == 2
    assert SharedText.objects.count() == 2
    assert read(trace) == list(map(clean_event, events))
    assert trace.findings.get().level == "looping"


def test_traces_share_nothing_and_texts_that_differ_stay_in_their_events():
    store(*(message(f"t{n}", LONG) for n in range(5)), *(message("t", f"{LONG}{n}") for n in range(5)))
    assert not SharedText.objects.exists()


_long = st.text('aé订📦"\\}%\n', min_size=1, max_size=4).map(lambda text: text * 130)
_values = _long | st.dictionaries(_long, st.integers() | _long | st.none(), max_size=2) | st.lists(_long, max_size=2)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.fixed_dictionaries({}, optional=dict.fromkeys(("content", "args", "result", "error"), _values))))
def test_every_event_is_read_as_it_was_sent(fields):
    trace_id = f"t{next(_ids)}"
    events = [{"trace_id": trace_id, "kind": "tool", **some} for some in [{}, *fields] * 4]
    assert read(store(*events)) == list(map(clean_event, events))


def test_a_text_goes_with_the_last_event_that_has_it():
    analysed(*[message("t", LONG)] * 4)
    age(days=10)
    analysed(message("t", LONG))
    age(days=10)
    trace = analysed(message("t", "Something else."))
    age(days=11)
    pipeline.expire()
    assert (positions(trace), read(trace)[0].content) == ([4, 5], LONG)
    age(days=10)
    pipeline.expire()
    assert (positions(trace), holding("Zanzibar")) == ([5], set())
    assert read(store(message("t", LONG)))[-1].content == LONG


def test_a_repeated_text_is_not_stored_past_the_limit_of_a_trace(monkeypatch):
    monkeypatch.setattr(limits, "TEXT_EVENTS_PER_TRACE", 0)
    trace = store(*failing_calls("t", 4, args={"note": LONG}))
    assert ([event.shed for event in read(trace)], holding("Zanzibar")) == ([True] * 4, set())


def test_ingest_does_not_wait_for_an_erasure_that_is_about_to_wait_for_ingest():
    trace = store(*[message("t", LONG)] * 3)
    with transaction.atomic(), psycopg.connect(conninfo()) as ingest:
        assert traces.remove_first_events([trace.pk], 10) == 3
        assert ingest.execute("SELECT FROM monitor_sharedtext FOR NO KEY UPDATE NOWAIT").rowcount == 1


def test_retention_does_not_wait_for_a_text_that_ingest_holds_and_then_gives_up():
    trace = analysed(*[message("t", LONG)] * 3)
    age(days=31)
    with psycopg.connect(conninfo()) as ingest:
        ingest.execute("SELECT FROM monitor_sharedtext, monitor_trace FOR NO KEY UPDATE")
        sql.run("SET lock_timeout = '5s'")
        try:
            pipeline.expire()
        finally:
            sql.run("RESET lock_timeout")
    age(minutes=2)
    pipeline.expire()
    assert (positions(trace), holding("Zanzibar")) == ([], set())


def test_an_expired_event_that_is_restored_without_its_text_can_be_read():
    trace = store(*[message("t", LONG)] * 3)
    SharedText.objects.all().delete()
    assert [event.content for event in read(trace)] == [LONG, LONG, None]
