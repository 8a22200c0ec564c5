"""One trace that records too much costs the others nothing, and never loses its own token count."""

import loopwatch_sdk as loopwatch
from loopwatch_sdk import _outbox


def test_a_limited_trace_waits_alone_and_keeps_its_order(server):
    server.limited = {"flood"}
    with loopwatch.trace("work", trace_id="flood") as run:
        for number in range(200):
            run.message(str(number))
    with loopwatch.trace("work", trace_id="other") as run:
        run.message("In time.")

    server.until(lambda: [event["kind"] for event in server.events] == ["start", "message", "end"])
    assert not loopwatch.flush(0.1)
    server.limited = set()
    assert [event["content"] for event in server.of("message")] == ["In time.", *map(str, range(200))]


def test_a_flood_that_fills_the_queue_leaves_another_trace_its_text(server, monkeypatch):
    monkeypatch.setattr(_outbox, "PACKED_BYTES", 200_000)
    server.refuse = lambda route, body: (503, {})
    with loopwatch.trace("flood") as flood:
        for number in range(2000):
            flood.message(f"{number} " + "word " * 200)
    server.until(lambda: not flood._client.outbox._recorded)
    with loopwatch.trace("work", trace_id="other") as run:
        run.message("All of it. " * 100)
    server.until(lambda: not flood._client.outbox._recorded)
    server.refuse = lambda route, body: None

    assert [e["content"] for e in server.of("message") if e["trace_id"] == "other"] == ["All of it. " * 100]
    assert any(event.get("dropped") for event in server.events)


def test_model_calls_that_find_no_room_arrive_as_sums(server, monkeypatch):
    monkeypatch.setattr(_outbox, "PACKED_BYTES", 20_000)
    server.refuse = lambda route, body: (503, {})
    with loopwatch.trace("flood") as run:
        for _ in range(1000):
            run.llm(model="small", input_tokens=3, output_tokens=1)
            run.llm(model="large", input_tokens=50, cost_usd=0.5)
    server.until(lambda: not run._client.outbox._recorded)
    server.refuse = lambda route, body: None

    calls = server.of("llm")
    assert len(calls) < 200
    assert sum(call["input_tokens"] for call in calls if call["model"] == "small") == 3000
    assert sum(call["input_tokens"] for call in calls if call["model"] == "large") == 50_000
    assert sum(call.get("cost_usd", 0) for call in calls) == 500
    assert len(calls) + sum(event.get("dropped", 0) for event in server.events) == 2000


def limit_long_batches(server):
    def refuse(route, body):
        is_flood = route == "events" and len(body["events"]) > 10
        server.limited = {"flood"} if is_flood else set()

    server.refuse = refuse


def test_at_exit_a_backlog_too_long_to_send_still_brings_its_tokens_and_its_end(server, python):
    limit_long_batches(server)
    done = python("""
        with loopwatch.trace("work", trace_id="flood") as run:
            for _ in range(5000):
                run.llm(model="small", input_tokens=3)
    """)

    assert done.returncode == 0
    assert sum(event.get("input_tokens", 0) for event in server.events) == 15_000
    assert server.events[-1]["status"] == "completed"


def test_a_flood_keeps_its_end_when_other_traces_have_filled_the_queue(server, monkeypatch):
    monkeypatch.setattr(_outbox, "PACKED_BYTES", 100_000)
    server.refuse = lambda route, body: (503, {})
    with loopwatch.trace("work", trace_id="flood") as flood:
        for _ in range(1000):
            flood.llm(model="small", input_tokens=3)
        server.until(lambda: not flood._client.outbox._recorded)
        for _ in range(50):
            with loopwatch.trace("work") as run:
                run.message("Brief.")
        server.until(lambda: not flood._client.outbox._recorded)
    server.until(lambda: not flood._client.outbox._recorded)
    server.refuse = lambda route, body: None

    assert "flood" in [end["trace_id"] for end in server.of("end")]
    assert sum(call["input_tokens"] for call in server.of("llm")) == 3000


def test_at_exit_a_halted_flood_ends_once_and_is_counted_once(server, python):
    limit_long_batches(server)
    done = python("""
        with loopwatch.trace("work", trace_id="flood") as run:
            for _ in range(5000):
                run.llm(model="small", input_tokens=3)
            run._end("halted")
    """)

    assert done.returncode == 0, done.stderr
    calls = [event for event in server.events if event["kind"] == "llm"]
    assert [event["status"] for event in server.events if event["kind"] == "end"] == ["halted"]
    assert sum(call["input_tokens"] for call in calls) == 15_000
    assert len(calls) + sum(event.get("dropped", 0) for event in server.events) == 5000
