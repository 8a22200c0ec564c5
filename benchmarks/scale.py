"""Whether ingest and the pages keep their speed with ten times the history, and retention keeps up."""

import itertools
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

import psycopg
import urllib3

from benchmarks import BenchmarkError, Row, history, traces
from benchmarks.history import EVENTS_EACH, Database
from benchmarks.stack import WAL_BYTES, Stack, command, inside, running_stack
from monitor.core import locks

SMALL = 1_000_000
GROWTH = 10
SLOWER = 1.5
RUNNING, LOOPING = 200, 20
RENDERS, REQUESTS = 60, 200
PAGE_MS = 300
BYTES_PER_EVENT = 700  # With indexes, the other tables and the write-ahead log.

MONTH = (timedelta(days=29, hours=20), timedelta(hours=1))
_EXPIRED = (timedelta(days=32), timedelta(days=31))
_DUE = "SELECT count(*) FROM monitor_expiry WHERE at < now() - interval '30 days'"
_WAYS = {"by rows": False, "by a drop": True}
_OPEN = """
from datetime import timedelta
from django.utils import timezone
from monitor.ingest.partitions import admit
from monitor.models.project import DEFAULT_PK
day, now = timedelta(days=1), timezone.now()
for n in range(30):
    admit(DEFAULT_PK, now - (n + 0.1) * day, now - (n - 0.9) * day)
for n in range(2):
    admit(DEFAULT_PK, now + (n + 9) * day, now + (n + 9) * day)
"""
_BACKDATE = """
    UPDATE monitor_eventpartition SET since = now() - %s, until = now() - %s + interval '1 hour'
    WHERE id = (SELECT min(id) FROM monitor_eventpartition WHERE since = until)
"""
_JOB = locks.key_of_job("expire")
_HOLD_RETENTION = f"SELECT pg_advisory_lock({_JOB[0]}, {_JOB[1]})"
_IS_EXPIRING = f"""EXISTS (
    SELECT FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_JOB[1]} AND application_name <> 'holder'
)"""
_BUSY = """
    SELECT EXISTS (SELECT FROM monitor_backlog) OR EXISTS (SELECT FROM monitor_reportchange)
        OR EXISTS (SELECT FROM monitor_recount WHERE events < 0)
        OR EXISTS (SELECT FROM monitor_trace WHERE ended_at > now() - interval '75 seconds' AND workflow = 'sent')
"""
_ANALYSED = "100 events stored and analysed"


def run(small: int = SMALL) -> Iterator[Row]:
    large = small * GROWTH
    if shutil.disk_usage(tempfile.gettempdir()).free < (needed := large * BYTES_PER_EVENT):
        raise BenchmarkError(f"This needs {needed / 1e9:.0f} GB free in {tempfile.gettempdir()}.")
    with running_stack() as stack, psycopg.connect(stack.environment["DATABASE_URL"], autocommit=True) as db:
        cookie = log_in(stack)
        _open_partitions(stack)
        send_originals(stack)
        for number in range(RUNNING):
            events = traces.looping(number) if number < LOOPING else traces.healthy(number)
            stack.send(short(f"running-{number}", events, f"workflow-{number % history.WORKFLOWS}"))
        wait(db, "SELECT count(*) FROM monitor_backlog")
        timings, rates = [], []
        for more in (small, large - small):
            history.fill(db, more, *MONTH)
            settle(db)
            timings.append(time_pages(stack, cookie, steady_pages()) | _ingest(stack, db, f"sent-{more}"))
            rates.append({way: _expire(db, small // 4, is_dropped) for way, is_dropped in _WAYS.items()})
        if (stored := ask(db, "SELECT count(*) FROM monitor_event")) < large:
            raise BenchmarkError(f"Only {stored:,} events are stored.")
        for name, before in timings[0].items():
            after = timings[1][name]
            result = f"{before:.1f} ms, {after:.1f} ms: {after / before:.2f}×"
            yield Row(f"{name}: {small:,} and {large:,} stored", result, f"at most {SLOWER}×", after <= SLOWER * before)
        count = ask(db, "SELECT count(*) FROM monitor_trace")
        for name in steady_pages():
            yield page_row(f"{name}: {count:,} traces", timings[1][name])
        size = ask(db, "SELECT pg_database_size(current_database())")
        yield Row(f"Database with {stored:,} short events", f"{size / 1e9:.1f} GB")
        # Retention works for half of the time at most.
        arriving = 100_000 / timings[1][_ANALYSED]
        for way in _WAYS:
            (few, _), (many, wal) = rates[0][way], rates[1][way]
            result = f"{few:,.0f}, {many:,.0f} events/s, with {wal:.0f} bytes of WAL each"
            target = f"at most {SLOWER}× slower, and twice ingest's {arriving:,.0f}"
            yield Row(f"Retention, {way}", result, target, many >= max(2 * arriving, few / SLOWER))


def _open_partitions(stack: Stack) -> None:
    """Those of a month of busy days, and two with no stretch of time yet, for `_expire`."""
    argv = command("shell", "--verbosity=0", "--command", _OPEN)
    subprocess.run(argv, check=True, **inside(os.environ | stack.environment))


def page_row(measure: str, milliseconds: float) -> Row:
    return Row(measure, f"{milliseconds:.0f} ms", f"under {PAGE_MS} ms", milliseconds < PAGE_MS)


def send_originals(stack: Stack) -> None:
    stack.send(_finished(history.HEALTHY, traces.healthy()) + _finished(history.LOOPING, traces.looping()))


def short(trace_id: str, events: Iterator[traces.Raw], workflow: str) -> list[traces.Raw]:
    return [
        {name: value[:60] if isinstance(value, str) else value for name, value in event.items()}
        | {"trace_id": trace_id, "id": str(number), "workflow": workflow}
        for number, event in enumerate(itertools.islice(events, EVENTS_EACH - 1))
    ]


def _finished(trace_id: str, events: Iterator[traces.Raw], workflow: str = "original") -> list[traces.Raw]:
    return [*short(trace_id, events, workflow), {"trace_id": trace_id, "kind": "end"}]


def settle(db: Database) -> None:
    """Leave it as a month of ordinary running would."""
    db.execute("ANALYZE")
    wait(db, _BUSY)
    db.execute("VACUUM ANALYZE")
    db.execute("CHECKPOINT")


def steady_pages() -> dict[str, tuple[str, str]]:
    """Those that more history should not slow: each with its path, and a text that it must show."""
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    return {
        "Board": ("/", "Looping"),
        "Report of a day": (f"/reports/?date={yesterday}", "workflow-1"),
        "Report of a week": (f"/reports/?date={yesterday - timedelta(days=6)}&to={yesterday}", "workflow-1"),
    }


def time_pages(
    stack: Stack, cookie: str, pages: dict[str, tuple[str, str]], renders: int = RENDERS
) -> dict[str, float]:
    """In turn, so that a busy moment falls on all of them and decides no median."""
    rounds = [{name: show(stack, cookie, *page) for name, page in pages.items()} for _ in range(renders)]
    return {name: statistics.median(each[name] for each in rounds) for name in pages}


def show(stack: Stack, cookie: str, path: str, expected: str) -> float:
    began = time.perf_counter()
    answer = urllib3.request("GET", stack.url + path, headers={"Cookie": cookie}, redirect=False, timeout=60)
    if answer.status != 200 or expected.encode() not in answer.data:
        raise BenchmarkError(f"{path} answered {answer.status}, or does not show {expected!r}.")
    return (time.perf_counter() - began) * 1000


def _ingest(stack: Stack, db: Database, label: str) -> dict[str, float]:
    sent = [_finished(f"{label}-{number}", traces.healthy(number), "sent") for number in range(2 * REQUESTS)]
    bodies = [one + other for one, other in zip(sent[::2], sent[1::2], strict=True)]
    requests: list[float] = []

    def send(share: list[list[traces.Raw]]) -> None:
        requests.extend(_time(partial(stack.send, body)) for body in share)
        wait(db, "SELECT count(*) FROM monitor_backlog")

    bursts = [_time(partial(send, share)) / len(share) for share in (bodies[n::5] for n in range(5))]
    return {"Ingest request of 100 events": statistics.median(requests), _ANALYSED: statistics.median(bursts)}


def _expire(db: Database, events: int, is_dropped: bool) -> tuple[float, float]:
    """Events a second and bytes of WAL an event, from the start of the scheduled task to the last trace cleared."""
    with psycopg.connect(db.info.dsn, password=db.info.password, application_name="holder") as holder:
        holder.execute(_HOLD_RETENTION)
        with db.transaction():
            if is_dropped:
                db.execute(_BACKDATE, _EXPIRED)
            history.fill(db, events, *_EXPIRED)
        settle(db)
    wait(db, f"SELECT NOT ({_IS_EXPIRING})")
    began, written, left = time.perf_counter(), ask(db, WAL_BYTES), ask(db, _DUE)
    wait(db, _DUE)
    seconds, written = time.perf_counter() - began, ask(db, WAL_BYTES) - written
    if not left or ask(db, "SELECT count(*) FROM monitor_event WHERE received_at < now() - interval '30 days'"):
        raise BenchmarkError("Retention was over before it could be timed, or left old events.")
    return events / seconds, written / events


def log_in(stack: Stack) -> str:
    """Returns the `Cookie` header of a session."""
    form = urllib3.request("GET", f"{stack.url}/login/")
    token = re.findall(r'name="csrfmiddlewaretoken" value="(\w+)"', form.data.decode())[0]
    fields = {"username": "admin", "password": stack.password, "csrfmiddlewaretoken": token}
    headers = {"Cookie": _cookies(form)}
    return _cookies(urllib3.request("POST", f"{stack.url}/login/", fields=fields, headers=headers, redirect=False))


def _cookies(answer: urllib3.BaseHTTPResponse) -> str:
    return "; ".join(cookie.partition(";")[0] for cookie in answer.headers.getlist("Set-Cookie"))


def _time(work: Callable[[], None]) -> float:
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def wait(db: Database, is_unfinished: str) -> None:
    began = time.monotonic()
    while ask(db, is_unfinished):
        if (waited := time.monotonic() - began) > 1200:
            raise BenchmarkError("The workers did not catch up in 20 minutes.")
        time.sleep(0.02 if waited < 60 else 0.1)


def ask(db: Database, query: str) -> int:
    return int(db.execute(query).fetchall()[0][0])
