from datetime import timedelta

import psycopg
import pytest
from django.conf import settings
from django.db import connection
from django.test.utils import CaptureQueriesContext

from monitor import pipeline
from monitor.control import commanding
from monitor.core.clients import ClientInfo
from monitor.detection.frameworks import advice
from monitor.models import Finding, Trace, Workflow
from tests.support.clock import elapse, poll
from tests.support.events import end, message, model_call
from tests.support.ingest import forget_states, store
from tests.support.projects import PROJECT, by

pytestmark = pytest.mark.django_db(transaction=True)

CLIENT = ClientInfo("process", "host", 1)


def wait(trace_id="t", on="tool", **fields):
    call = {"tool": "fetch", "call_id": "1"} if on == "tool" else {}
    return {"trace_id": trace_id, "kind": "wait", "on": on, "agent": "assistant", **call, **fields}


def returned(trace_id="t", **fields):
    return {"trace_id": trace_id, "kind": "tool", "tool": "fetch", "call_id": "1", "result": "done", **fields}


def state(trace_id="t"):
    trace = Trace.objects.get(trace_id=trace_id)
    return trace.activity or trace.status


def pause(trace):
    commanding.pause(by("admin"), trace)
    poll(trace.trace_id, seen=[command["id"] for command in poll(trace.trace_id)])


@pytest.mark.parametrize(
    ("on", "minutes", "answer", "named"), [("tool", 10, returned(), "fetch"), ("llm", 5, model_call("t"), "the model")]
)
def test_a_call_hangs_past_its_limit_and_recovers_when_it_returns(on, minutes, answer, named):
    began = store(message("t", framework="langgraph"), wait(on=on), message("t", agent="other")).last_event_at
    elapse(minutes=minutes - 1)
    assert state() == "active"
    elapse(minutes=2)
    elapse(minutes=2)
    assert state() == "hung"
    assert Trace.objects.get().activity_since == began - timedelta(minutes=minutes + 3)
    finding = Finding.objects.get()
    assert (finding.kind, finding.level, finding.index, finding.evidence) == ("hung_call", "suspect", 2, [1])
    assert named in finding.summary
    assert advice("langgraph", "timeout") in finding.fix
    store(message("t", agent="other"), answer, message("t"))
    assert state() == "active"
    assert Finding.objects.get().recovered_at == 4


def test_each_of_two_parallel_calls_has_a_finding_of_its_own():
    store(wait(), wait(call_id="2"))
    elapse(minutes=11)
    store(returned(call_id="2"))
    assert state() == "hung"
    assert dict(Finding.objects.values_list("onset", "recovered_at")) == {0: None, 1: 2}


@pytest.mark.parametrize(("status", "recovered_at"), [("completed", 1), ("halted", None), ("failed", None)])
def test_a_hang_that_is_cut_short_has_not_recovered(status, recovered_at):
    store(wait())
    elapse(minutes=11)
    store(end("t", status))
    assert Finding.objects.get().recovered_at == recovered_at


def test_a_rebuilt_engine_leaves_a_hang_open():
    store(wait())
    pipeline.analyse(10)
    elapse(minutes=11)
    forget_states(Trace.objects.get())
    store(message("t", agent="other"))
    pipeline.analyse(10)
    assert Finding.objects.get().holds


def test_a_live_process_may_wait_for_a_person_overnight():
    store(wait(on="human"))
    elapse(minutes=14, polling=["t"])
    assert (state(), Finding.objects.count()) == ("waiting", 0)
    elapse(hours=12, polling=["t"])
    finding = Finding.objects.get()
    assert (state(), finding.kind, finding.level) == ("waiting", "waiting_for_person", "suspect")
    assert "interactive input" in finding.cause
    elapse(minutes=5)
    assert state() == "lost"
    elapse(hours=1)
    assert state() == "abandoned"
    store(message("t", role="human"))
    assert (state(), Finding.objects.get().recovered_at) == ("active", 1)


def test_the_time_that_a_tool_waits_for_a_person_is_no_hang():
    store(wait(), wait(on="human"))
    elapse(minutes=12)
    assert state() == "waiting"
    store(message("t", role="human"))
    elapse(minutes=9)
    assert state() == "active"
    elapse(minutes=2)
    assert state() == "hung"


@pytest.mark.parametrize(
    ("sender", "listed", "poller", "expected"),
    [
        (CLIENT, [], CLIENT, "lost"),
        (CLIENT, ["t"], CLIENT, "lost"),
        (None, ["t"], None, "lost"),
        (None, ["t"], CLIENT, "lost"),
        (None, [], CLIENT, "active"),
        (CLIENT, ["another"], None, "active"),
    ],
)
def test_only_a_trace_that_was_polled_for_is_lost(sender, listed, poller, expected):
    store(message("t"), client=sender)
    poll(*listed, client=poller)
    elapse(seconds=70)
    assert state() == "active"
    elapse(seconds=30)
    assert state() == expected
    poll(*listed, client=poller)
    pipeline.check_liveness(PROJECT)
    assert state() == "active"


def test_a_poll_long_before_the_trace_began_was_not_for_it():
    poll(client=CLIENT)
    elapse(minutes=5)
    store(message("t"), client=CLIENT)
    elapse(minutes=5)
    assert state() == "active"


def test_the_call_of_a_lost_process_is_no_hang_and_a_restart_forgets_it():
    store(wait())
    poll("t")
    elapse(minutes=11)
    assert (state(), Finding.objects.count()) == ("lost", 0)
    store({"trace_id": "t", "kind": "start"})
    assert state() == "active"
    elapse(minutes=11, polling=["t"])
    assert state() == "active"


@pytest.mark.parametrize("polling", [[], ["t"]])
def test_a_silent_trace_is_abandoned_until_its_next_event(polling):
    store(message("t"), end("ended"))
    elapse(minutes=59, polling=polling)
    assert state() == "active"
    elapse(minutes=2, polling=polling)
    assert (state(), state("ended")) == ("abandoned", "completed")
    store(message("t"))
    pipeline.check_liveness(PROJECT)
    assert state() == "active"


def test_the_clock_stands_while_a_trace_is_paused():
    trace = store(wait())
    pause(trace)
    elapse(hours=5, polling=["t"])
    assert (state(), Finding.objects.count()) == ("paused", 0)
    commanding.resume(by("admin"), trace)
    elapse(minutes=9, polling=["t"])
    assert state() == "active"
    elapse(minutes=2, polling=["t"])
    assert state() == "hung"


def test_a_paused_trace_whose_process_dies_is_lost():
    pause(store(message("t")))
    elapse(minutes=2)
    assert state() == "lost"


def test_a_trace_lives_while_a_descendant_works():
    store(wait("parent"), message("child", parent_trace_id="parent"))
    for _ in range(2):
        store(message("grandchild", parent_trace_id="child"))
        elapse(minutes=50)
    assert (state("parent"), state("child")) == ("active", "active")
    store(end("grandchild"), end("child"))
    elapse(minutes=9)
    assert state("parent") == "active"
    elapse(minutes=2)
    assert state("parent") == "hung"


def test_traces_that_are_each_others_parent_are_abandoned():
    store(message("a", parent_trace_id="b"), message("b", parent_trace_id="a"))
    elapse(hours=2)
    assert (state("a"), state("b")) == ("abandoned", "abandoned")


def test_silence_counts_only_while_loopwatch_listens():
    store(wait("calling"), message("polling"), message("dead"))
    poll("dead")
    elapse(minutes=6, polling=["polling"])
    expected = {"calling": "active", "polling": "active", "dead": "lost"}
    elapse(hours=3, outage=True)
    assert {name: state(name) for name in expected} == expected
    elapse(seconds=70)
    assert {name: state(name) for name in expected} == expected
    elapse(minutes=3)
    assert {name: state(name) for name in expected} == {**expected, "calling": "hung", "polling": "lost"}


def test_agents_get_time_to_catch_up_after_an_outage():
    store(wait())
    elapse(seconds=590)
    elapse(hours=1, outage=True)
    elapse(seconds=30)
    assert state() == "active"
    elapse(seconds=31)
    assert state() == "hung"


def test_a_workflow_has_limits_of_its_own():
    Workflow.objects.create(project=PROJECT, name="quick", tool_call=timedelta(seconds=20))
    Workflow.objects.create(project=PROJECT, name="slow", tool_call=timedelta(days=1), silence=timedelta(days=1))
    store(*(wait(name, workflow=name) for name in ("quick", "usual", "slow")))
    elapse(seconds=21)
    assert [state(name) for name in ("quick", "usual", "slow")] == ["hung", "active", "active"]
    elapse(hours=2)
    assert [state(name) for name in ("quick", "usual", "slow")] == ["abandoned", "abandoned", "active"]


def test_a_row_that_ingest_holds_is_passed_over():
    store(wait("held"), wait("free"))
    elapse(minutes=1)
    Workflow.objects.create(project=PROJECT, name="", tool_call=timedelta(seconds=5))
    with psycopg.connect(settings.DATABASE_URL, options="-c idle_in_transaction_session_timeout=30s") as ingest:
        ingest.execute("UPDATE monitor_trace SET events = events WHERE trace_id = 'held'")
        pipeline.check_liveness(PROJECT)
        assert (state("held"), state("free")) == ("active", "hung")
    pipeline.check_liveness(PROJECT)
    assert state("held") == "hung"


def test_many_traces_take_a_few_statements():
    store(*(wait(f"t{number}") for number in range(100)))
    elapse(minutes=1)
    Workflow.objects.create(project=PROJECT, name="", tool_call=timedelta(seconds=5))
    with CaptureQueriesContext(connection) as queries:
        pipeline.check_liveness(PROJECT)
    assert Finding.objects.count() == 100
    assert len(queries) < 30
