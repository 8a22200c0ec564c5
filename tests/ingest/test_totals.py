import pytest

from tests.support.events import end, message, model_call
from tests.support.ingest import store

pytestmark = pytest.mark.django_db(transaction=True)


def wait(on="tool", **fields):
    return {"trace_id": "t", "kind": "wait", "on": on, **fields}


def tool(**fields):
    return {"trace_id": "t", "kind": "tool", **fields}


@pytest.mark.parametrize(
    ("events", "still_open"),
    [
        ([wait(tool="a", call_id="1"), wait(tool="b", call_id="2"), tool(tool="b", call_id="2")], ["a"]),
        ([wait(tool="a", call_id="1"), message("t"), model_call("t")], ["a"]),
        ([wait(tool="a"), wait(tool="a"), tool(tool="a")], ["a"]),
        ([wait(tool="a"), message("t")], []),
        ([wait("llm"), model_call("t")], []),
        ([wait("llm", call_id="1"), tool(tool="a")], ["llm"]),
        ([wait("human", agent="desk"), message("t", agent="other")], ["human"]),
        ([wait("human", agent="desk"), message("t", agent="user", role="human")], []),
        ([wait("human"), wait(tool="a")], ["a"]),
        ([wait(tool="a", call_id="1"), end("t")], []),
    ],
)
def test_a_wait_stays_open_until_what_it_announced_returns(events, still_open):
    for event in events:
        trace = store(event)
    assert [wait["tool"] or wait["on"] for wait in trace.waits] == still_open


def test_dropped_events_add_up_and_a_trace_is_not_its_own_parent():
    trace = store(message("t", dropped=2, parent_trace_id="t"), message("t", dropped=3))
    assert (trace.dropped_events, trace.parent_trace_id) == (5, "")
