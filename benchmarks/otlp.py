"""Spans stored and analysed by a real stack, as a share of what Postgres can copy into the same kind of table.

The two are measured in turns, so that a change in the machine's speed falls on both.
"""

import itertools
import json
import random
import statistics
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

import psycopg
import urllib3
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from benchmarks import BenchmarkError, Row
from benchmarks.stack import Stack, running_stack
from benchmarks.traces import prose

SPAN_BYTES = 1_500
SPANS_PER_REQUEST = 100
TRACES_PER_REQUEST = 5
SPANS_PER_TRACE = 60  # Its root included.
REQUESTS = 150  # In each round.
ROUNDS = 3
SENDERS = 2
TARGET = 0.3

_WAIT_SECONDS = 600
_TOOLS = ("search", "read_file", "query", "fetch_page")
_SYSTEM_PROMPT = json.dumps([{"type": "text", "content": prose(random.Random(0), 40)}])
_BEHIND = "SELECT count(*) FROM monitor_trace t JOIN monitor_analysis a ON a.trace_id = t.id AND a.cursor < t.events"
_COPY = "COPY yardstick (trace_id, position, id_hash, received_at, kind, body) FROM STDIN (FORMAT BINARY)"

_YARDSTICK = """
    CREATE TABLE yardstick (LIKE monitor_event, PRIMARY KEY (trace_id, position));
    CREATE UNIQUE INDEX ON yardstick (trace_id, id_hash) WHERE id_hash IS NOT NULL
"""


class _Rates(NamedTuple):
    """Per second."""

    copied: float
    stored: float
    analysed: float


def run() -> Iterator[Row]:
    chance = random.Random(0)
    with running_stack() as stack, psycopg.connect(stack.environment["DATABASE_URL"], autocommit=True) as db:
        db.execute(_YARDSTICK)
        _round(stack, db, chance, SPANS_PER_TRACE)  # Every process has loaded its code after this one.
        rounds = [_round(stack, db, chance, REQUESTS) for _ in range(ROUNDS)]
        events = _number(db, "SELECT sum(events) / sum(llm_calls + tool_calls) FROM monitor_trace")
    copied, stored, analysed = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    share = statistics.median(rates.analysed / rates.copied for rates in rounds)
    yield Row("Binary COPY, rows of 1.5 KB, 100 a commit", f"{copied:,.0f} rows/s")
    yield Row("OTLP spans of 1.5 KB, 100 a request: stored", f"{stored:,.0f} spans/s, of {events:.1f} events each")
    yield Row(
        "The same, stored and analysed",
        f"{analysed:,.0f} spans/s, {share:.1%} of COPY",
        f"at least {TARGET:.0%} of COPY",
        share >= TARGET,
        analysed,
    )


def exports(chance: random.Random, count: int) -> Iterator[ExportTraceServiceRequest]:
    """What a process exports while it runs a few agents at a time."""
    runs = [
        itertools.chain.from_iterable(_agent_run(chance) for _ in itertools.count()) for _ in range(TRACES_PER_REQUEST)
    ]
    spans = itertools.chain.from_iterable(zip(*runs, strict=True))
    for _ in range(count):
        export = ExportTraceServiceRequest()
        group = export.resource_spans.add()
        group.resource.attributes.extend(_pairs({"service.name": "research", "deployment.environment.name": "bench"}))
        scoped = group.scope_spans.add()
        scoped.scope.name = "pydantic-ai"
        scoped.spans.extend(itertools.islice(spans, SPANS_PER_REQUEST))
        yield export


def _round(stack: Stack, db: psycopg.Connection, chance: random.Random, requests: int) -> _Rates:
    bodies = [export.SerializeToString() for export in exports(chance, requests)]
    copied = _copy(db, chance, requests)
    calls = "SELECT coalesce(sum(llm_calls + tool_calls + (status = 'completed')::int), 0) FROM monitor_trace"
    spans, before = requests * SPANS_PER_REQUEST, _number(db, calls)
    began = time.perf_counter()
    _send(stack, bodies)
    stored = time.perf_counter() - began
    while _number(db, "SELECT count(*) FROM monitor_backlog"):
        if time.perf_counter() - began > _WAIT_SECONDS:
            raise BenchmarkError(f"The spans were not analysed within {_WAIT_SECONDS} s.")
        time.sleep(0.05)
    analysed = time.perf_counter() - began
    if (counted := _number(db, calls) - before) != spans:
        raise BenchmarkError(f"{spans} spans were sent, and {counted:.0f} are counted.")
    if _number(db, _BEHIND):
        raise BenchmarkError("The backlog is empty, and some events are not analysed.")
    return _Rates(copied, spans / stored, spans / analysed)


def _send(stack: Stack, bodies: list[bytes]) -> None:
    """Each sender has whole traces and sends their bodies in order, as an exporter does."""
    headers = {"Authorization": f"Bearer {stack.agent_key}", "Content-Type": "application/x-protobuf"}
    together = SPANS_PER_TRACE * TRACES_PER_REQUEST // SPANS_PER_REQUEST

    def send(first: int) -> None:
        for body in bodies[first : first + together]:
            answer = http.request("POST", f"{stack.url}/v1/traces", body=body, headers=headers)
            if answer.status != 200 or answer.data:
                raise BenchmarkError(f"Ingest answered {answer.status}: {answer.data[:200]!r}")

    with urllib3.PoolManager(maxsize=SENDERS, timeout=60) as http, ThreadPoolExecutor(SENDERS) as senders:
        list(senders.map(send, range(0, len(bodies), together)))


def _copy(db: psycopg.Connection, chance: random.Random, commits: int) -> float:
    """One row for each span, from one connection. The rows are made before the clock starts."""
    first, now = int(_number(db, "SELECT count(*) FROM yardstick")), datetime.now(UTC)
    rows = [
        (*divmod(number, SPANS_PER_TRACE), uuid4(), now, "tool", _text(chance, SPAN_BYTES))
        for number in range(first, first + commits * SPANS_PER_REQUEST)
    ]
    began = time.perf_counter()
    for start in range(0, len(rows), SPANS_PER_REQUEST):
        with db.cursor().copy(_COPY) as copy:
            copy.set_types(["int8", "int8", "uuid", "timestamptz", "text", "text"])
            for row in rows[start : start + SPANS_PER_REQUEST]:
                copy.write_row(row)
    return len(rows) / (time.perf_counter() - began)


def _agent_run(chance: random.Random) -> Iterator[Span]:
    """Under the GenAI conventions: the model reads a result, says a few words and asks for the next call."""
    trace_id, root, began = chance.randbytes(16), chance.randbytes(8), time.time_ns() - 100 * 10**9
    latest: object = _said("user", {"type": "text", "content": prose(chance, 60)})
    for number in range(SPANS_PER_TRACE - 1):
        if number % 2 == 0:
            call = {"id": f"call_{chance.randbytes(8).hex()}", "name": chance.choice(_TOOLS)}
            arguments = {"query": prose(chance, 6)}
            attributes = _chat(chance, number, latest, {"type": "tool_call", **call, "arguments": arguments})
        else:
            attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["name"]}
            attributes |= {"gen_ai.tool.call.id": call["id"], "gen_ai.tool.call.arguments": json.dumps(arguments)}
            attributes["gen_ai.tool.call.result"] = result = _text(chance, chance.randint(200, 1_150))
            latest = _said("tool", {"type": "tool_call_response", "id": call["id"], "response": result})
        yield Span(
            trace_id=trace_id,
            span_id=chance.randbytes(8),
            parent_span_id=root,
            name=str(attributes["gen_ai.operation.name"]),
            start_time_unix_nano=began + number * 10**9,
            end_time_unix_nano=began + number * 10**9 + 9 * 10**8,
            attributes=_pairs({**attributes, "gen_ai.agent.name": "researcher"}),
        )
    yield Span(
        trace_id=trace_id,
        span_id=root,
        name="invoke_agent researcher",
        start_time_unix_nano=began,
        end_time_unix_nano=began + SPANS_PER_TRACE * 10**9,
        attributes=_pairs({"gen_ai.operation.name": "invoke_agent", "final_result": prose(chance, 200)}),
    )


def _chat(chance: random.Random, number: int, latest: object, call: object) -> dict[str, str | int]:
    answer = _said("assistant", {"type": "text", "content": prose(chance, chance.randint(10, 50))}, call)
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.response.model": "gpt-4o-2024-08-06",
        "gen_ai.usage.input_tokens": 500 + 150 * number + chance.randrange(100),
        "gen_ai.usage.output_tokens": chance.randint(30, 120),
        "gen_ai.system_instructions": _SYSTEM_PROMPT,
        "gen_ai.input.messages": json.dumps([latest]),
        "gen_ai.output.messages": json.dumps([answer]),
    }


def _said(role: str, *parts: object) -> object:
    return {"role": role, "parts": parts}


def _text(chance: random.Random, length: int) -> str:
    return prose(chance, length // 4)[:length]


def _pairs(attributes: Mapping[str, str | int]) -> list[KeyValue]:
    return [
        KeyValue(key=key, value=AnyValue(string_value=value) if isinstance(value, str) else AnyValue(int_value=value))
        for key, value in attributes.items()
    ]


def _number(db: psycopg.Connection, query: str) -> float:
    [(number,)] = db.execute(query).fetchall()
    return float(number)
