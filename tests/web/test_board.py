"""What the board and the history show, for which address."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from monitor import pipeline
from monitor.models import Trace
from tests.support.events import end, failing_calls, message, model_call
from tests.support.ingest import store

pytestmark = pytest.mark.django_db(transaction=True)


def ids(section):
    return [trace.trace_id for trace in section.traces]


def test_trouble_is_ranked_by_burn_now_and_not_by_what_was_spent_long_ago(admin_client):
    store(*failing_calls("spent"), model_call("spent", cost_usd=50))
    Trace.objects.update(burn=[])
    store(*failing_calls("burns"), model_call("burns", cost_usd=2), model_call("healthy", cost_usd=7))
    store(model_call("done", cost_usd=1), end("done"))
    pipeline.analyse(10)
    board = admin_client.get("/").context
    assert (ids(board["trouble"]), ids(board["healthy"])) == (["burns", "spent"], ["healthy"])
    overview = board["overview"]
    assert (overview.spend.usd, overview.loop_spend.usd, overview.wasted_usd) == (10, 2, 52)


def test_spend_follows_each_event_and_fades_without_any(admin_client, monkeypatch):
    def spend():
        return admin_client.get("/").context["overview"].spend.usd

    store(model_call("busy", cost_usd=1), model_call("idle", cost_usd=2))
    assert spend() == 3
    store(model_call("busy", cost_usd=4), model_call("new", cost_usd=8))
    assert spend() == 15
    later = timezone.now() + timedelta(seconds=71)
    monkeypatch.setattr(timezone, "now", lambda: later)
    assert spend() == 0


def test_loops_and_caps_that_just_ended_are_shown_and_plain_ends_are_not(admin_client):
    store(*failing_calls("looped"), end("looped", "failed"), end("capped", "cap_hit"), end("fine"))
    pipeline.analyse(10)
    assert sorted(ids(admin_client.get("/").context["ended"])) == ["capped", "looped"]


def test_a_held_section_keeps_its_rows_and_takes_new_ones_at_its_end(admin_client):
    first, second = store(*failing_calls("first")), store(*failing_calls("second"))
    store(end("second", "halted"), *failing_calls("worst"), model_call("worst", cost_usd=9))
    pipeline.analyse(10)
    board = admin_client.get("/", headers={"X-Held": f"trouble={second.pk},{first.pk}"}).context
    assert (ids(board["trouble"]), ids(board["ended"])) == (["second", "first", "worst"], [])


@pytest.mark.parametrize(
    "query",
    [
        *("q=RUN-7", "q=chat-9", "q=refunds", "q=cashier", "q=charge", "q=acme", "q=客户", "q=acme cashier"),
        *("workflow=refunds", "version=2.0", "environment=staging", "session=chat-9", "state=looping"),
    ],
)
def test_each_filter_finds_its_trace_on_the_board_and_in_the_history(admin_client, query):
    described = {"workflow": "refunds", "version": "2.0", "environment": "staging", "session_id": "chat-9"}
    start = {"trace_id": "run-7", "kind": "start", "metadata": {"客户": "Acme"}, **described}
    store(start, *failing_calls("run-7"), message("other", workflow="support"))
    pipeline.analyse(10)
    board = admin_client.get(f"/?{query}").context
    assert (ids(board["trouble"]), ids(board["healthy"]), board["running"]) == (["run-7"], [], 1)
    assert [trace.trace_id for trace in admin_client.get(f"/traces/?{query}").context["traces"]] == ["run-7"]


@pytest.mark.parametrize("query", ["state=nonsense", "q=%00", "q=%25"])
def test_a_filter_that_is_unreadable_or_a_wildcard_matches_nothing(admin_client, query):
    store(message("t"))
    assert admin_client.get(f"/?{query}").context["running"] == 0


def test_a_filter_that_cannot_be_read_is_not_answered_with_no_loops(admin_client):
    store(*failing_calls("loop"))
    page = admin_client.get("/?state=loping").text
    assert 'id="unreadable"' in page and 'id="tiles"' not in page


def test_the_halt_dialog_of_a_healthy_run_warns(admin_client):
    store(*failing_calls("loop"), message("fine"))
    pipeline.analyse(10)
    for path in ("/?state=looping", "/traces/loop/", "/?state=healthy", "/traces/fine/"):
        assert ('data-doubt=""' in admin_client.get(path).text) == ("loop" in path)


def test_the_history_pages_through_every_trace_once(admin_client):
    store(*(end(f"t{number}") for number in range(70)))
    first = admin_client.get("/traces/?status=completed").context
    second = admin_client.get(f"/traces/?status=completed&before={first['older']}").context
    assert len({trace.pk for trace in (*first["traces"], *second["traces"])}) == 70
    assert second["older"] is None


def test_the_number_of_queries_does_not_grow_with_the_fleet(admin_client):
    def queries(numbers):
        for n in numbers:
            store(*failing_calls(f"loop{n}", workflow=f"w{n}"), message(f"fine{n}"), end(f"capped{n}", "cap_hit"))
        pipeline.analyse(10)
        with CaptureQueriesContext(connection) as captured:
            admin_client.get("/")
        return len(captured)

    assert queries(range(1)) == queries(range(1, 12))


def test_many_halts_do_not_hide_a_cap_hit_and_all_can_be_listed(admin_client):
    store(end("capped", "cap_hit"), end("fine"))
    store(*(end(f"halted{number}", "halted") for number in range(20)))
    assert ids(admin_client.get("/").context["ended"])[0] == "capped"
    assert len(admin_client.get("/traces/?ended=badly").context["traces"]) == 21


def test_many_cap_hits_do_not_hide_the_latest_halts(admin_client):
    for number in range(3):
        store(end(f"halted{number}", "halted"))
    store(*(end(f"capped{number}", "cap_hit") for number in range(20)))
    ended = admin_client.get("/").context["ended"]
    assert (ids(ended)[3:], ended.total) == (["halted2", "halted1"], 23)


def test_a_run_that_ends_at_once_is_linked_from_an_otherwise_empty_board(admin_client):
    trace = store(message("sample", workflow="support"), end("sample"))
    assert f'href="{trace.get_absolute_url()}"' in admin_client.get("/").text
    store(*(message(f"busy{number}") for number in range(6)), end("one-of-many"))
    assert admin_client.get("/").context["arrived"] is None
