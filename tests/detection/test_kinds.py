import pytest

from tests.detection.runs import ITEMS, SHAPES, call, findings, hidden, llm, loops, paced, say

QUERIES = [
    "refund policy",
    "policy for a refund",
    "company refund policy details",
    "what is the refund policy",
    "refund policy document for customers",
    "customers policy on refund",
    "details of policy about refund",
]
PASSAGE = "Goods may be brought back within thirty days if they are unused and the receipt is shown at the desk."
SECTIONS = [" ".join(f"{item}{n}" for n in range(14)) for item in ITEMS]
TWELVE_CALLS = [call(f"step_{item}", {"job": 1}, f"{item} is fine") for item in ITEMS]


def handoff(agent, to):
    return {"kind": "handoff", "agent": agent, "to": to}


def each(make):
    return [event for number, item in enumerate(ITEMS) for event in make(number, item)]


LOOPS = {
    "same call": ("repeat_call", [call("weather", {"city": "Oslo"}, "4 degrees, more details available")] * 6),
    "fresh ids": (
        "repeat_call",
        each(lambda n, _: [call("post", {"text": "hi", "request_id": n}, {"ok": True, "id": n, "took_ms": n})]),
    ),
    "fresh ids in text": ("repeat_call", each(lambda n, _: [call("book", {"day": 1}, f"Booked, id: {n}, in {n} ms")])),
    "hidden calls": ("repeat_call", [call("search", hidden("q"), hidden("r"))] * 6),
    "hidden talk": ("ping_pong", [say("a", hidden(1), "b"), say("b", hidden(2), "a")] * 4),
    **{
        f"reworded for {empty!r}": ("empty_retry", [call("search", {"q": query}, empty) for query in QUERIES * 2])
        for empty in ([], {"results": [], "total": 0}, "Not found")
    },
    "same passage": ("stale_results", [call("search", {"q": query}, PASSAGE) for query in QUERIES]),
    "same failure": ("error_retry", each(lambda n, _: [call("save", {"id": 1}, error=f"denied (attempt {n})")])),
    "masked failure": ("error_retry", [call("save", {"id": 1}, "ValueError: bad date")] * 4),
    "period of twelve": ("cycle", TWELVE_CALLS * 3),
    "undone edits": (
        "cycle",
        [call("edit", {"old": "a", "new": "b"}, "ok"), call("edit", {"old": "b", "new": "a"}, "ok")] * 4,
    ),
    "handoffs": ("ping_pong", [handoff("sales", "support"), handoff("support", "sales")] * 4),
    "round of three": ("cycle", [handoff("a", "b"), handoff("b", "c"), handoff("c", "a")] * 3),
    "emoji": ("ping_pong", [say("a", "👍"), say("b", "🙏")] * 4),
    "no spaces": ("repeat_message", [say("a", "我先看一下文件的结构")] * 6),
    "blank replies": ("auto_reply", [say("bot", "Anything else?", "proxy"), say("proxy", "", "bot")] * 5),
    "delegation": ("delegation", each(lambda n, _: [say(f"sub{n}", "Find the fee rule.", f"sub{n + 1}")])),
    "chant": ("self_repeat", [say("a", "I will now write the next part. " * 60)]),
    "storm": ("retry_storm", paced([llm(error="429 Too Many Requests")] * 12, 0.1)),
    "spinning poll": ("polling", paced([call("job", {"id": 1}, {"status": "running"})] * 60, 0.05)),
}

HEALTHY = {
    "slow poll": paced([call("job", {"id": 1}, "no change")] * 20, 30),
    "poll of a busy job": paced([call("job", {"id": 1}, {"status": "running"}), say("worker", "Not yet.")] * 20, 2),
    "poll with no timestamps": [call("job", {"id": 1}, {"done": False})] * 20,
    "poll with sleeps": [call("inbox", {}, []), call("sleep", {"seconds": 60})] * 10,
    "poll with a counter": each(lambda n, _: [call("job", {"id": 1}, {"note": PASSAGE, "percent": n})]),
    "heartbeat": paced([call("inbox", {}, [])] * 200, 600),
    "queue": each(lambda n, _: [call("next_job", {"queue": "mail"}, {"id": n, "ok": True})]),
    "paging": each(lambda n, item: [call("list", {"page": n}, [item])]),
    "actions with no result": each(lambda _, item: [call("mail", {"to": item, "body": PASSAGE})]),
    "silent commands": each(lambda _, item: [call("shell", {"cmd": f"mv {item}.py old/{item}.py"}, "")]),
    "one long receipt": each(lambda _, item: [call("notify", {"text": f"Welcome to the club, {item}"}, PASSAGE)]),
    "a check after each item": each(lambda _, item: [call("add", {"name": item}, "ok"), call("lint", {}, "clean")]),
    "misses, then a hit": [*(call("search", {"q": q}, []) for q in QUERIES[:2]), call("search", {"q": "x"}, PASSAGE)],
    "edit, then retest": each(lambda n, _: [call("edit", {"line": n}, "ok"), call("test", {}, error="1 failed")]),
    "fewer failures": each(lambda n, _: [call("test", {}, error=f"{20 - n} failed")]),
    "parallel failure": [call("fetch", {"url": "a"}, error="503", batch="b1")] * 12,
    "a person asks again": [say("user", "Now?", role="human"), call("door", {}, "shut"), say("worker", "No.")] * 8,
    "progress reports": each(lambda n, item: [say("a", f"I have now finished with the {item} account")]),
    "numbered reports": each(lambda n, _: [say("a", f"I have now finished with record {n} of the list")]),
    "hidden calls that differ": each(lambda n, _: [call("search", hidden(n), hidden(-n - 1))]),
    "hidden results that differ": each(lambda n, _: [call("job", hidden("q"), {"id": hidden(n), "ok": True})]),
    "hidden talk that differs": each(lambda n, _: [say("ab"[n % 2], hidden(n))]),
    "cut text that differs": each(lambda n, _: [say("a", f"{PASSAGE * 3}[loopwatch:cut chars=900 hash={n:016x}]")]),
    "one order to many workers": each(lambda _, item: [say("lead", "Please review the attached draft.", item)]),
    "a unanimous vote": each(lambda _, item: [say(item, "I approve of the plan as it stands.", "chair")]),
    "edits shown in their context": [
        call("read", {}, " ".join(SECTIONS)),
        *each(lambda n, _: [call("edit", {"new": f"x = {n}"}, SECTIONS[n]), call("test", {}, error="1 failed")]),
    ],
    "a grid of zeros": [say("a", "0, 0, 0, 0\n" * 300)],
    "backoff": [llm(error="429", ts=1_800_000_000 + 2**n) for n in range(8)],
    "fallback": [llm(error="503"), llm(model="other")] * 20,
}

# These look enough like a loop to be suspect, but halting them would stop real work.
DOUBTFUL = {
    "a batch of misses": each(lambda _, item: [call("search", {"q": f"price of {item} wood"}, [])]),
    "a batch of failures, each tried twice": each(lambda n, _: [call("get", {"id": n}, error="404")] * 2),
    "three tries": [say("worker", "I will try to save the record."), call("save", {}, error="busy")] * 3,
    "a roll call": each(lambda _, item: [say("chair", "Are you ready to start?", item), say(item, "Yes", "chair")]),
    "one second reading": TWELVE_CALLS * 2,
    "a long wait": paced([call("job", {"id": 1}, {"status": "running"})] * 100, 30),
    "A, B, A": [
        say("a", "Please send the report.", "b"),
        say("b", "Which?", "a"),
        say("a", "Please send the report.", "b"),
    ],
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_one_finding_of_its_kind(name):
    kind, run = LOOPS[name]
    assert [(found.kind, found.level, found.recovered_at) for found in findings(run)] == [(kind, "looping", None)]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_work_raises_nothing(name):
    assert findings(HEALTHY[name]) == []


@pytest.mark.parametrize("name", DOUBTFUL)
def test_doubtful_work_is_only_suspect(name):
    assert [found.level for found in findings(DOUBTFUL[name])] == ["suspect"]


@pytest.mark.parametrize("outcome", [{"result": []}, {"result": ""}, {}, {"result": "not found"}, {"error": "boom"}])
def test_identical_empty_or_failed_calls_are_looping_by_the_fourth(outcome):
    assert [found.index for found in loops([call("search", {"q": "x"}, **outcome)] * 4)] == [3]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape["id"])
def test_shapes(shape):
    if shape["label"] == "healthy":
        assert findings(shape["events"]) == []
    else:
        (loop,) = loops(shape["events"])
        assert loop.index >= shape["onset"]
