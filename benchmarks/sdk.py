"""The CPU that one recorded tool call costs the calling thread, against an OpenTelemetry span for the same call.

Both really send, from their background threads, to one stack. Their rounds alternate, so they meet the same machine.
"""

import json
import statistics
import time
import uuid
from collections.abc import Callable, Iterator

import psycopg
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import loopwatch_sdk as loopwatch
from benchmarks import BenchmarkError, Row
from benchmarks.stack import running_stack

ROUNDS = 21
CALLS = 500  # In a round. Neither queue fills, so nothing is made cheap by being dropped.
TARGET = 1 / 3
_PAGE = "Refunds are paid to the card that was charged, within five working days. " * 7

Inputs = list[tuple[str, int]]


def search(query: str, limit: int) -> str:
    return query + _PAGE


def run() -> Iterator[Row]:
    with running_stack() as stack:
        costs = measure(stack.url, stack.agent_key)
        with psycopg.connect(stack.environment["DATABASE_URL"]) as db:
            stored = db.execute("SELECT sum(tool_calls) FROM monitor_trace").fetchall()[0][0]
    if stored != len(costs) * ROUNDS * CALLS:
        raise BenchmarkError(f"Of {len(costs) * ROUNDS * CALLS} tool calls, {stored} were stored.")
    spans = costs.pop("span")
    yield Row("OpenTelemetry span for a tool call, calling thread", f"{statistics.median(spans):.1f} µs")
    for name, rounds in costs.items():
        share = statistics.median(ours / theirs for ours, theirs in zip(rounds, spans, strict=True))
        result = f"{statistics.median(rounds):.1f} µs, {share:.0%} of a span"
        yield Row(f"SDK, {name}, calling thread", result, "at most a third", share <= TARGET)


def measure(url: str, key: str) -> dict[str, list[float]]:
    """Microseconds a call, in each round."""
    loopwatch.init(url, key)
    provider = TracerProvider()
    exporter = OTLPSpanExporter(f"{url}/v1/traces", headers={"Authorization": f"Bearer {key}"}, timeout=60)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    ways: dict[str, Callable[[Inputs], float]] = {
        "span": lambda inputs: _spans(provider, inputs),
        "@loopwatch.tool": _decorated,
        "run.tool()": _recorded,
    }
    costs: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            costs[name].append(way([(f"refund policy {uuid.uuid4()}", 5) for _ in range(CALLS)]) / CALLS * 1e6)
            if not (loopwatch.flush(60) and provider.force_flush(60_000)):
                raise BenchmarkError("A round's events were not delivered within a minute.")
    provider.shutdown()
    return costs


def _time(call: Callable[[str, int], object], inputs: Inputs) -> float:
    began = time.thread_time()
    for query, limit in inputs:
        call(query, limit)
    return time.thread_time() - began


def _decorated(inputs: Inputs) -> float:
    with loopwatch.trace("benchmark"):
        return _time(loopwatch.tool(search), inputs)


def _recorded(inputs: Inputs) -> float:
    with loopwatch.trace("benchmark") as trace:

        def call(query: str, limit: int) -> None:
            trace.tool("search", {"query": query, "limit": limit}, search(query, limit))

        return _time(call, inputs)


def _spans(provider: TracerProvider, inputs: Inputs) -> float:
    tracer = provider.get_tracer("benchmark")

    def call(query: str, limit: int) -> None:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "search",
            "gen_ai.tool.call.arguments": json.dumps({"query": query, "limit": limit}),  # An attribute is flat.
        }
        with tracer.start_as_current_span("execute_tool search", attributes=attributes) as span:
            span.set_attribute("gen_ai.tool.call.result", search(query, limit))

    with tracer.start_as_current_span("benchmark"):
        return _time(call, inputs)
