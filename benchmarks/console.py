"""How quickly the board and a very long trace's page render, among a million stored events."""

import itertools
import os
import statistics
import time
from collections.abc import Iterable, Iterator

import django
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from benchmarks import BenchmarkError, Row, traces
from benchmarks.stack import Stack, running_stack

RUNNING, LOOPING, EVENTS_EACH = 2_000, 300, 30
LONG_TRACE = 100_000
STORED = 1_000_000
TARGET_MS = 300
RENDERS = 15
_BATCH = 2_000

_PAGES = {"Board": "/", "Board, searched": "/?q=fetch_page", "Trace page": "/traces/long/"}


def run() -> Iterator[Row]:
    with running_stack() as stack:
        client = _log_in(stack)
        # A small fleet first, with some of each kind of row, so that the counts of queries can be compared.
        long_trace = _named("long", traces.looping())
        _send(stack, itertools.chain(_fleet(range(0, RUNNING, 100)), itertools.islice(long_trace, 300)))
        few = {name: _render(client, path)[1] for name, path in _PAGES.items()}

        rest = (number for number in range(RUNNING) if number % 100)
        _send(stack, itertools.chain(_fleet(rest), itertools.islice(long_trace, LONG_TRACE - 300)))
        _send(
            stack,
            [*itertools.islice(_named("finished", traces.healthy()), 49), {"trace_id": "finished", "kind": "end"}],
        )
        stored = _fill_history()
        for name, path in _PAGES.items():
            timings, queries = zip(*(_render(client, path) for _ in range(RENDERS)), strict=True)
            median = statistics.median(timings)
            size = f"{LONG_TRACE:,} events" if "Trace" in name else f"{RUNNING:,} running, {stored:,} events stored"
            yield Row(f"{name}: {size}", f"{median:.0f} ms", f"under {TARGET_MS} ms", median < TARGET_MS)
            yield Row(f"{name}: queries", str(max(queries)), f"{few[name]}, as when small", max(queries) <= few[name])


def _log_in(stack: Stack) -> Client:
    os.environ.update(stack.environment, DJANGO_SETTINGS_MODULE="loopwatch.settings")
    django.setup()
    client = Client(headers={"host": "127.0.0.1"})
    client.post("/login/", {"username": "admin", "password": stack.password})
    return client


def _named(trace_id: str, events: Iterator[traces.Raw], workflow: str = "research") -> Iterator[traces.Raw]:
    priced = {"model": "gpt-4o"}
    return ({**e, **(priced if e["kind"] == "llm" else {}), "trace_id": trace_id, "workflow": workflow} for e in events)


def _fleet(numbers: Iterable[int]) -> Iterator[traces.Raw]:
    for number in numbers:
        events = traces.looping(number) if number < LOOPING else traces.healthy(number)
        yield from itertools.islice(_named(f"run-{number}", events, f"workflow-{number % 20}"), EVENTS_EACH)


def _send(stack: Stack, events: Iterable[traces.Raw]) -> None:
    """Through the real ingest route, and then wait for the real workers."""
    stream = iter(events)
    while batch := list(itertools.islice(stream, _BATCH)):
        stack.send(batch)
    deadline = time.monotonic() + 900
    while _ask("SELECT count(*) FROM monitor_backlog"):
        if time.monotonic() > deadline:
            raise BenchmarkError("The workers did not catch up in 15 minutes.")
        time.sleep(0.5)


def _fill_history() -> int:
    """Copy the finished trace inside Postgres until enough events are stored, and return their number."""
    copies = (STORED - _ask("SELECT count(*) FROM monitor_event")) // 50
    original = _ask("SELECT id FROM monitor_trace WHERE trace_id = 'finished'")
    first = 10**9
    with connection.cursor() as db:
        for table, changes in {
            "monitor_trace": "'id', n, 'trace_id', 'old-' || n, 'ended_at', now() - interval '1 day'",
            "monitor_analysis": "'trace_id', n, 'state', '\\x'",
            "monitor_eventrow": "'trace_id', n",
        }.items():
            key = "id" if table == "monitor_trace" else "trace_id"
            db.execute(
                f"INSERT INTO {table} SELECT copy.* FROM generate_series({first}, {first + copies - 1}) n, {table} t, "
                f"jsonb_populate_record(t, jsonb_build_object({changes})) copy WHERE t.{key} = {original}"
            )
        db.execute("VACUUM ANALYZE")
    return _ask("SELECT count(*) FROM monitor_event")


def _ask(query: str) -> int:
    with connection.cursor() as db:
        db.execute(query)
        return int(db.fetchone()[0])


def _render(client: Client, path: str) -> tuple[float, int]:
    """Milliseconds through Django's middleware, view and template, and the queries made."""
    with CaptureQueriesContext(connection) as queries:
        began = time.perf_counter()
        response = client.get(path)
        elapsed = time.perf_counter() - began
    if response.status_code != 200 or b"Looping" not in response.content:
        raise BenchmarkError(f"{path} answered {response.status_code}, or shows no loop.")
    return elapsed * 1000, len(queries)
