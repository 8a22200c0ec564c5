import collections
import dataclasses
import datetime
import enum
import json
import re

import pytest

import loopwatch_sdk as loopwatch


@dataclasses.dataclass
class Score:
    value: object


class Lazy:
    touched = False

    def __init__(self, state):
        self._state = state

    def touch(self, *args):
        Lazy.touched = True
        raise RuntimeError

    __repr__ = __str__ = __iter__ = __len__ = __bool__ = __getattr__ = touch


@pytest.fixture
def sent(server):
    def send(*values):
        server.events.clear()
        with loopwatch.trace("values") as run:
            for value in values:
                run.tool("echo", result=value)
        return [event.get("result") for event in server.of("tool")]

    return send


def test_common_objects_become_json(sent):
    cycle = []
    cycle.append(cycle)
    cases = [
        (Score(Score(float("nan"))), {"value": {"value": "nan"}}),
        (cycle, ["<cycle>"]),
        ({(1, 2): {"b", "a"}}, {"[1, 2]": ["a", "b"]}),
        (b"text", "text"),
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (enum.Enum("Colour", {"RED": "red"}).RED, "red"),
        (collections.namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        ("lone \ud800", "lone ?"),
        (2**70, str(2**70)),
    ]
    assert sent(*[value for value, _ in cases]) == [expected for _, expected in cases]


def test_none_of_the_hosts_code_is_run_and_no_generator_consumed(sent):
    numbers = (number for number in range(3))

    first, same, other, _ = sent(Lazy(1), Lazy(1), Lazy(2), numbers)

    assert first == same != other
    assert not Lazy.touched
    assert list(numbers) == [0, 1, 2]


def test_explosive_and_deep_values_are_bounded(sent):
    wide = deep = []
    for _ in range(5000):
        wide, deep = [wide, wide], [deep]

    results = sent(wide, deep, 10**10_000, b"\xff" * 10**6, ["word " * 4000] * 1000)

    assert len(results) == 5
    assert all("[loopwatch:cut" in text or text.startswith('"0x') for text in map(json.dumps, results))
    assert all(len(json.dumps(result)) < 32_000 for result in results)


@pytest.mark.parametrize(
    "make",
    [lambda end: "x" * 50_000_000 + end, lambda end: [{"row": "x" * 50}] * 2000 + [end]],
    ids=["text", "rows"],
)
def test_cutting_keeps_repeats_and_invents_none(sent, make):
    first, same, other = (sent(make(end))[0] for end in "aab")

    assert first == same != other
    assert len(first) < 32_000
    assert re.search(r"\[loopwatch:cut chars=\d+ hash=[0-9a-f]+\]$", first)


def test_what_is_too_large_to_read_is_never_a_repeat(sent):
    first, other = sent([0] * 100_000 + [1], [0] * 100_000 + [2])
    assert first != other


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("key is {} ok", "sk-proj-" + "aB3" * 12),
        ("{}", "ghp_" + "aB3" * 12),
        ("id={}", "AKIA" + "Q7" * 8),
        ("{}", "xoxb-" + "12-a" * 8),
        ("Authorization: Bearer {}", "opaque" * 4),
        ("postgres://app:{}@db/app", "hunter2"),
        ('{{"api_key": "{}"}}', "plainvalue"),
        ("DB_PASSWORD={}\n", "plainvalue"),
        ("{}", "eyJhbGciOiJI.eyJzdWIiOiIx.c2lnbmF0dXJl"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}", "MIIEow" * 9),
        ("x " * 11_990 + "{}" + " y" * 9000, "ghp_" + "aB3" * 12),
    ],
    ids=range(11),
)
def test_secrets_are_masked(sent, template, secret):
    [text] = sent(template.format(secret))
    assert secret[:7] not in text
    assert text.count("[loopwatch:") == 1


def test_masking_goes_by_name_too_and_keeps_secrets_apart(sent):
    first, same, other = sent(*({"user": "app", "Password": word} for word in ("a", "a", "b")))
    assert first == same != other
    assert first["user"] == "app" and first["Password"].startswith("[loopwatch:secret hash=")


def test_masking_leaves_ordinary_text_alone(sent):
    values = ["task-management-and-planning-tools", "Error: invalid password: please retry", {"next_token": "abc123"}]
    assert sent(*values) == values


def test_fingerprints_replace_all_text_and_depend_on_the_key(server, sent):
    loopwatch.init(send_text=False)
    first, same, other, *empty = sent({"a": "private", "b": 1}, {"b": 1, "a": "private"}, "private", "", [], None)

    assert first == same != other
    assert re.fullmatch(r"\[loopwatch:hidden hash=[0-9a-f]+\]", first)
    assert empty == ["", [], None]
    assert "private" not in json.dumps(server.events)
    loopwatch.init(send_text=False, fingerprint_key="another")
    assert sent("private") != [other]


def test_fingerprints_are_equal_across_processes(server, python, monkeypatch):
    monkeypatch.setenv("LOOPWATCH_SEND_TEXT", "false")
    for _ in range(2):
        python("with loopwatch.trace() as run: run.message({'a', 'b', 'c', 'd'})")

    first, second = server.of("message")
    assert first["content"] == second["content"] and "hidden" in first["content"]
    assert first["id"] != second["id"]


def test_the_redact_hook_edits_a_copy_and_fails_closed(sent):
    def redact(event):
        if "result" in event:
            del event["result"]["email"]
        return event

    loopwatch.init(redact=redact)
    record = {"email": "a@example.com", "plan": "free"}

    edited, failed = sent(record, "a@example.com")

    assert edited == {"plan": "free"} and "email" in record
    assert failed.startswith("[loopwatch:hidden")
