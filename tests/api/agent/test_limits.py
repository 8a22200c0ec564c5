"""Past each limit the refusal names it, in a web process that has too little memory to take what is refused."""

import asyncio
import gzip
import json
import re
import resource
import secrets
import zlib
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psutil
import pytest

from api.agent import spans as otlp
from api.agent.rate import TraceRates
from monitor.core import db, limits
from tests.faults import harm
from tests.formats.otlp.spans import TRACE, body, read, root, span, tool
from tests.formats.otlp.test_wire import encoded, export, field
from tests.support.events import end, message, model_call, new_id
from tests.support.projects import PROJECT
from tests.support.stack import ROOT

HEADROOM = 400 * limits.MIB
EVENTS, POLL, SPANS, HALT = "/api/v1/events", "/api/v1/control", "/v1/traces", "/api/v1/traces/any/halt"
GZIP, PROTOBUF = {"Content-Encoding": "gzip"}, {"Content-Type": "application/x-protobuf"}


@pytest.fixture(scope="module")
def stack(make_module_stack):
    stack = make_module_stack()
    web = psutil.Process(stack.pid_of("web"))
    for process in (web, harm.control(stack)):
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + HEADROOM,) * 2)
    yield stack
    assert stack.pid_of("web") == web.pid and "Traceback" not in stack.output


def gigabyte_in_gzip():
    return gzip.compress(bytes(16 * limits.MIB), zlib.Z_BEST_COMPRESSION) * 64


def endless():
    return (bytes(limits.MIB) for _ in range(limits.BODY_BYTES // limits.MIB + 4))


def listed(name, item, count):
    return b'{"%b": [%b]}' % (name, b",".join([item] * count))


def empty_spans():
    return field(1, field(2, field(2, b"") * 7_000_000))


CASES = {
    "a long body": (EVENTS, lambda: bytes(limits.BODY_BYTES + 1), {}, 413, "16 MiB"),
    "a body of no stated length": (EVENTS, endless, {}, 413, "16 MiB"),
    "a gigabyte in gzip": (EVENTS, gigabyte_in_gzip, GZIP, 413, "32 MiB"),
    "spans in such gzip": (SPANS, gigabyte_in_gzip, GZIP | PROTOBUF, 413, "64 MiB"),
    "a poll in such gzip": (POLL, gigabyte_in_gzip, GZIP, 413, "4 MiB"),
    "millions of values": (EVENTS, lambda: gzip.compress(listed(b"events", b"[]", 10**7)), GZIP, 413, "1,000,000"),
    "too many events": (EVENTS, lambda: listed(b"events", b"{}", 10_001), {}, 413, "10,000 events"),
    "millions of spans": (SPANS, empty_spans, PROTOBUF, 413, "250,000 spans"),
    "bottomless nesting": (EVENTS, lambda: b'{"events": ' + b"[" * 500_000, {}, 400, "64 levels"),
    "too many traces": (POLL, lambda: listed(b"traces", b'"a"', 10_001), {}, 413, "10,000 traces"),
    "too many seen": (POLL, lambda: listed(b"seen", b"1", 50_001), {}, 413, "50,000 seen"),
    "a long reason": (HALT, lambda: bytes(limits.OPERATOR_BODY_BYTES + 1), {}, 413, "2 MiB"),
}


@pytest.mark.parametrize(("path", "body", "headers", "status", "named"), CASES.values(), ids=CASES)
def test_the_refusal_names_the_limit(stack, path, body, headers, status, named):
    key = stack.operator_key if path == HALT else stack.agent_key
    with ThreadPoolExecutor() as senders:
        answers = list(senders.map(lambda _: stack.request("POST", path, key, None, body(), headers), range(4)))
    assert [(answer.status, named.encode() in answer.data) for answer in answers] == [(status, True)] * 4
    assert stack.send(message(new_id()))["accepted"] == 1


def test_bodies_just_under_the_limits_are_stored_in_that_memory(stack):
    def send(trace):
        events = [message(trace, f"{number} " + "word " * 6000, id=number) for number in range(1000)]
        body = gzip.compress(json.dumps({"events": events}).encode(), 1)
        while (answer := stack.request("POST", EVENTS, stack.agent_key, None, body, GZIP)).status == 503:
            assert b"one at a time" in answer.data
        return answer.json()["accepted"]

    with ThreadPoolExecutor() as senders:
        assert list(senders.map(send, [new_id() for _ in range(4)])) == [1000] * 4


@pytest.mark.parametrize("form", ["protobuf", "json"])
def test_a_full_body_of_spans_is_stored_in_that_memory_while_halts_go_through(stack, form):
    trace, halted = secrets.token_hex(16), new_id()
    call = {"gen_ai.tool.name": "read", "gen_ai.tool.call.result": "\N{SNAKE} " + "word " * 200_000}
    plain = {f"http.request.header.{number}": "x" * 20 for number in range(20)}
    if form == "json":  # With more values and spans than a batch of events may have.
        calls, other = [span(call, traceId=trace) for _ in range(35)], span(plain)
        sent = body(*calls, *[other] * 16_000)
    else:
        calls = [encoded(call, number) + field(1, bytes.fromhex(trace)) for number in range(1, 36)]
        sent = export(*calls, *[encoded(plain)] * 29_000)
    assert 60 * limits.MIB < len(sent) <= limits.OTLP_BODY_BYTES
    headers = PROTOBUF if form == "protobuf" else {"Content-Type": "application/json"}
    stack.send(message(halted))
    with ThreadPoolExecutor() as exporter:
        answer = exporter.submit(stack.request, "POST", SPANS, stack.agent_key, None, sent, headers)
        stack.act(halted, "halt")
        assert stack.poll(traces=[halted])["commands"] and not answer.done()
        assert (answer.result().status, answer.result().data) == (200, b"" if form == "protobuf" else b"{}")
    assert stack.trace(trace)["tool_calls"] == 35


def test_a_flood_of_spans_is_told_to_retry_and_loses_nothing(stack):
    flood, other = secrets.token_hex(16), secrets.token_hex(16)

    def post(*spans):
        return stack.request("POST", SPANS, stack.agent_key, None, body(*spans), {"Content-Type": "application/json"})

    spans = [tool(traceId=flood), tool(traceId=other)]
    while stack.request("POST", EVENTS, stack.agent_key, {"events": [{"trace_id": flood}] * 10_000}).status == 200:
        pass
    refused = post(*spans)
    assert (
        refused.status == 429 and 1 <= int(refused.headers["Retry-After"]) <= 4 and flood in refused.json()["message"]
    )
    assert (stack.trace(flood), stack.trace(other)["tool_calls"]) == (None, 1)
    assert post(*spans, root(traceId=flood)).status == 200
    assert (stack.trace(flood)["tool_calls"], stack.trace(other)["tool_calls"]) == (1, 1)


@pytest.mark.django_db(transaction=True)
def test_only_new_calls_count_towards_the_rate_of_spans(monkeypatch):
    rates = TraceRates(lambda: 0)
    monkeypatch.setattr(otlp, "rates_of", lambda _: rates)
    rates.charge({TRACE: limits.TRACE_BURST_EVENTS})
    sent = body(*[tool() for _ in range(30)], span({"http.route": "/"}))

    async def store_twice():
        async with db.make_pool(2) as pool:
            for _ in range(2):
                await otlp._store_and_charge(pool, PROJECT.pk, read(sent)[0])

    asyncio.run(store_twice())
    assert rates.wait(TRACE) == pytest.approx(30 / limits.TRACE_EVENTS_PER_SECOND)


def test_a_flood_is_slowed_and_can_still_be_halted_and_ended(stack):
    flood, other = new_id("flood"), new_id("other")
    stored = 0
    for _ in range(20):
        batch = [*[model_call(flood)] * (limits.EVENTS_PER_BATCH - 1), message(other, id=new_id())]
        answer = stack.request("POST", EVENTS, stack.agent_key, {"events": batch})
        if answer.status != 200:
            break
        stored += len(batch) - 1
    assert answer.status == 429 and int(answer.headers["Retry-After"]) >= 1
    refusal = answer.json()
    assert "300 events a second" in refusal["detail"]
    assert (refusal["limited"], refusal["accepted"]) == ([flood], 1)

    stack.act(flood, "halt")
    assert [command["action"] for command in stack.poll(traces=[flood])["commands"]] == ["halt"]
    stack.send(model_call(flood), end(flood, "halted"))
    trace = stack.trace(flood)
    assert (trace["status"], trace["input_tokens"]) == ("halted", 1000 * (stored + 1))


def test_time_pays_off_a_burst():
    now = 0
    rates = TraceRates(lambda: now)
    rates.charge({"a": limits.TRACE_BURST_EVENTS})
    assert rates.wait("a") == 0
    rates.charge({"a": 3 * limits.TRACE_EVENTS_PER_SECOND})
    assert (rates.wait("a"), rates.wait("b")) == (3, 0)
    now = 3
    assert rates.wait("a") == 0


def test_many_traces_neither_fill_the_memory_nor_free_a_flood():
    rates = TraceRates(lambda: 0)
    rates.charge({"flood": 2 * limits.TRACE_BURST_EVENTS})
    for number in range(50_000):
        rates.charge({str(number): 3})
    assert len(rates) <= 10_000 and rates.wait("flood")


def test_the_table_in_the_docs_has_every_limit_at_its_value():
    rows = re.findall(
        r"^\| .*? \| (.*?) \| .*? \| `([A-Z_]+)` \|$", (ROOT / "docs/reference/settings.md").read_text(), re.M
    )
    units = {"MiB": limits.MIB, "min": 60, "h": 3600, "d": 86_400}
    written = {}
    for text, name in rows:
        number, unit = re.match(r"\$?([\d,]+) ?(\w*)", text).groups()
        written[name] = int(number.replace(",", "")) * units.get(unit, 1)
    declared = {name: value for name, value in vars(limits).items() if name.isupper() and name != "MIB"}
    assert written == {name: v.total_seconds() if isinstance(v, timedelta) else v for name, v in declared.items()}
