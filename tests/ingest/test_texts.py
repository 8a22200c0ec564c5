from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import pipeline
from monitor.core.events import clean_event
from monitor.ingest import texts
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
