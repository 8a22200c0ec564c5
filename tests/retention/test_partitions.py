from contextlib import contextmanager
from datetime import timedelta

import pytest
from django.db import transaction
from django.db.models import F
from django.utils import timezone

from loopwatch.database import conninfo
from loopwatch.stack.backup import _snapshot_with
from monitor import pipeline
from monitor.actions.settings import configure
from monitor.baselines import rollups
from monitor.core import sql
from monitor.ingest import partitions, traces
from monitor.models import EventPartition, EventRow, Finding, Project, Rollup, TraceHour
from monitor.retention import partitions as policy
from tests.support import erasure
from tests.support.events import end, failing_calls, message
from tests.support.incidents import analysed
from tests.support.ingest import store
from tests.support.projects import PROJECT, by
from tests.support.retention import age, holding, positions

pytestmark = pytest.mark.django_db(transaction=True)

DAY = timedelta(days=1)


def begin_day(*projects):
    since = timezone.now()
    for project in projects or [PROJECT]:
        partitions.admit(project.pk, since, since + DAY)
    return EventPartition.objects.latest("pk")


def parts(trace):
    return list(EventRow.objects.filter(trace=trace).order_by("position").values_list("part", flat=True))


def exists(partition):
    return sql.run("SELECT to_regclass(%s) IS NOT NULL", [partition.table])[0][0]


@contextmanager
def backup():
    """From the moment of its snapshot."""
    with pytest.MonkeyPatch.context() as patch, _snapshot_with([], conninfo()):
        patch.setattr(partitions, "LOCK_WAIT_MS", 100)
        yield


@pytest.fixture
def deleted(monkeypatch):
    """How many events have been deleted as rows."""
    counts, remove = [], traces.remove_events

    def counting(cuts, **options):
        before = EventRow.objects.count()
        oldest = remove(cuts, **options)
        counts.append(before - EventRow.objects.count())
        return oldest

    monkeypatch.setattr(traces, "remove_events", counting)
    return lambda: sum(counts)


def test_only_a_busy_project_gets_partitions_and_those_with_one_period_share_them(monkeypatch):
    monkeypatch.setattr(policy, "BUSY_EVENTS", 3)
    monkeypatch.setattr(policy, "_AHEAD", timedelta())
    twin, weekly, endless, quiet = (Project.objects.create(slug=slug, name=slug) for slug in "abcd")
    configure(by("ada", weekly), {"retention_days": 7})
    configure(by("ada", endless), {"retention_days": 0})
    for project in Project.objects.all():
        store(*[message("t")] * (2 if project == quiet else 3), project=project)
    rollups.keep_up()
    for model in (Rollup, TraceHour):
        model.objects.update(hour=F("hour") - timedelta(hours=1))
    pipeline.expire()
    pipeline.expire()
    opened = {one.until - one.since: sorted(one.project_pks) for one in EventPartition.objects.all()}
    assert opened == {DAY: [PROJECT.pk, twin.pk], 7 * DAY / 30: [weekly.pk]}
    assert {project for project in Project.objects.all() if any(parts(store(message("u"), project=project)))} == {
        PROJECT,
        twin,
        weekly,
    }


def test_a_partition_is_dropped_when_its_last_event_is_due_and_no_row_is_deleted(deleted):
    day = begin_day()
    trace = analysed(*[message("t", "To my cousin in Zanzibar. " * 10)] * 4, end("t", "failed", error="Zanzibar"))
    age(days=30, hours=23)
    pipeline.expire()
    assert parts(trace) == [day.pk] * 5
    age(hours=1)
    pipeline.expire()
    assert (positions(trace), deleted(), exists(day), EventPartition.objects.count()) == ([], 0, False, 0)
    assert holding("Zanzibar") == set()


def test_an_event_that_is_sent_again_into_another_partition_is_stored_once():
    sent = [message("t", id=name) for name in "abcd"]
    store(*sent[:1])
    first = begin_day()
    store(*sent[:2])
    age(days=1)
    second = begin_day()
    store(*sent[:3])
    age(days=1)  # The chores have stopped.
    assert parts(store(*sent)) == [0, first.pk, second.pk, 0]


def test_a_long_trace_loses_its_events_from_the_first_on(deleted):
    analysed(message("t"))
    for _ in range(3):
        age(days=1)
        begin_day()
        trace = analysed(message("t"), message("t"))
    age(days=27, hours=1)
    for left in ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6], [3, 4, 5, 6], [5, 6], []):
        pipeline.expire()
        assert positions(trace) == left
        age(days=1)
    assert deleted() == 1


def test_a_drop_leaves_no_gap_where_two_clocks_disagreed():
    day = begin_day()
    trace = analysed(message("t"), message("t"), message("t"))
    EventRow.objects.filter(position=1).update(part=0, received_at=day.until + timedelta(hours=1))
    age(days=31)
    pipeline.expire()
    assert (positions(trace), exists(day)) == ([1, 2], False)


@pytest.mark.parametrize("batch", [1, 1000])
def test_what_has_a_finding_or_is_not_analysed_outlasts_its_partition(batch, monkeypatch):
    for name in ("TRACES_PER_BATCH", "EVENTS_PER_MOVE"):
        monkeypatch.setattr(policy, name, batch)
    monkeypatch.setattr(policy, "SECONDS_PER_TURN", 0)
    configure(by("ada"), {"finding_retention_days": 60})
    day = begin_day()
    healthy, looping = analysed(message("healthy")), analysed(*failing_calls("looping"))
    waiting = store(message("waiting"))
    age(days=31)
    for _ in range(15):
        pipeline.expire()
    assert (parts(healthy), parts(looping), parts(waiting), exists(day)) == ([], [0] * 8, [0], False)
    age(days=30)
    pipeline.expire()
    assert (parts(looping), parts(waiting)) == ([], [0])


def test_a_verdict_takes_the_time_of_its_event_before_the_drop():
    begin_day()
    trace = analysed(*failing_calls("t"))
    age(days=31)
    Finding.objects.update(found_at=F("found_at") - timedelta(hours=1))
    decided_at = trace.stored.get(position=Finding.objects.get().index).received_at
    pipeline.expire()
    assert (positions(trace), Finding.objects.get().found_at) == ([], decided_at)


@pytest.mark.parametrize(("days", "goes_after"), [(2, 2), (90, 91), (0, None)])
def test_each_project_keeps_its_own_period_when_one_changes_it(days, goes_after):
    other = Project.objects.create(slug="other", name="Other")
    day = begin_day(PROJECT, other)
    ours, theirs = store(message("t")), store(message("t"), project=other)
    pipeline.analyse(60)
    configure(by("ada", other), {"retention_days": days})
    gone, now = {}, 0
    for then in (1, 2, 29, 31, 89, 91):
        age(days=then - now)
        now = then
        pipeline.expire()
        gone = {trace: then for trace in (ours, theirs) if not positions(trace)} | gone
    assert (gone[ours], gone.get(theirs), exists(day)) == (31, goes_after, not days)


def test_a_backup_delays_the_drop_and_neither_ingest_nor_a_reader_waits():
    day = begin_day()
    old = analysed(message("old"))
    age(days=31)
    with backup():
        for _ in range(2):
            pipeline.expire()
            assert exists(day) and positions(analysed(message("new")))
        following = begin_day()
        assert parts(store(message("newer"))) == [following.pk]
    pipeline.expire()
    assert (positions(old), exists(day)) == ([], False)


def test_a_drop_that_has_begun_is_finished_though_the_period_has_grown():
    day = begin_day()
    analysed(message("t"))
    age(days=31)
    with backup():
        pipeline.expire()
    configure(by("ada"), {"retention_days": 0})
    pipeline.expire()
    assert not exists(day)


def test_a_drop_that_has_begun_goes_before_that_of_an_older_partition():
    slow = Project.objects.create(slug="slow", name="Slow")
    configure(by("ada", slow), {"retention_days": 32})
    older, newer = begin_day(slow), begin_day()
    age(days=31)
    with backup():
        pipeline.expire()
    age(days=2)
    pipeline.expire()
    assert (exists(older), exists(newer)) == (False, False)


def test_a_partition_that_gets_more_time_is_sifted_afresh(monkeypatch):
    monkeypatch.setattr(policy, "SECONDS_PER_TURN", 0)
    day = begin_day()
    looping = analysed(*failing_calls("t"))
    age(days=31)
    pipeline.expire()
    configure(by("ada"), {"retention_days": 40, "finding_retention_days": 90})
    pipeline.expire()
    age(days=10)
    for _ in range(2):
        pipeline.expire()
    assert (parts(looping), exists(day)) == ([0] * 8, False)


def test_an_erasure_reaches_a_partition_whose_drop_waits(admin_client):
    day = begin_day()
    analysed(message("theirs", "narwhal"), message("other", "walrus"))
    age(days=31)
    with backup():
        pipeline.expire()
        analysed(erasure.start("theirs", "zebrafish"))
        admin_client.post("/erasures/new/?metadata_key=customer&metadata_value=zebrafish", {"reason": "Asked."})
        erasure.finish()
    assert sql.run(f"SELECT body::json ->> 'content' FROM {day.table}") == [("walrus",)]


def test_rows_are_deleted_after_all_if_their_partition_cannot_be_dropped(monkeypatch):
    monkeypatch.setattr(policy, "drop_due", lambda _: 1 / 0)
    begin_day()
    trace = analysed(message("t"))
    age(days=31, hours=1)
    with pytest.raises(ZeroDivisionError):
        pipeline.expire()
    assert positions(trace) == []


def test_an_erasure_takes_a_trace_from_every_partition_and_no_other(admin_client):
    for _ in range(2):
        theirs = analysed(erasure.start("theirs", "zebrafish"), *[message("theirs", "narwhal " * 30)] * 3)
        other = analysed(message("other"))
        begin_day()
    admin_client.post("/erasures/new/?metadata_key=customer&metadata_value=zebrafish", {"reason": "Asked."})
    erasure.finish()
    assert (positions(theirs), positions(other), holding("narwhal")) == ([], [0, 1], set())


def test_no_query_is_compiled_whatever_the_server_is_set_to():
    with transaction.atomic():
        with sql.by_key():
            pass
        assert sql.run("SELECT setting, source FROM pg_settings WHERE name = 'jit'") == [("off", "session")]
