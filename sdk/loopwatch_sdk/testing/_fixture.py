"""The steps of a fixture, and the lap that repeats in them."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Step = dict[str, Any]
Fixture = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]

_STEP_KINDS = ("message", "tool", "handoff")
_ROLE = ("kind", "agent", "tool", "to")
_WORDING = (*_ROLE, "content", "args", "result", "error")
_LONGEST_LAP = 64
_SEARCHED = 2_000
_INK = re.compile(r"\S")


def read_steps(fixture: Fixture) -> list[Step]:
    records = list(_parse(Path(fixture))) if isinstance(fixture, str | os.PathLike) else fixture
    events = list(_events(records, None))
    if len({event["trace_id"] for event in events} - {None}) > 1:
        raise ValueError("The fixture holds several traces. A replay plays one.")
    steps = [event for event in events if event["kind"] in _STEP_KINDS]
    if not steps:
        raise ValueError("The fixture has no message, tool call or handoff.")
    for step in steps:
        del step["trace_id"]
    return steps


def _parse(path: Path) -> Iterator[object]:
    decoder, at = json.JSONDecoder(), 0
    try:
        text = path.read_text(encoding="utf-8-sig")
        while ink := _INK.search(text, at):
            value, at = decoder.raw_decode(text, ink.start())
            yield value
    except ValueError as error:
        raise ValueError(f"{path} is not JSON or JSON Lines in UTF-8: {error}") from None


def _events(record: object, trace_id: object) -> Iterator[Step]:
    if isinstance(record, list | tuple):
        for item in record:
            yield from _events(item, trace_id)
    elif isinstance(record, Mapping) and "kind" not in record and "steps" in record:
        yield from _events(record["steps"], record.get("trace_id"))
    elif isinstance(record, Mapping) and ("kind" in record or "content" in record):
        yield {"trace_id": trace_id, "kind": "message", **record}
    else:
        raise ValueError(f"A fixture's step is an object with a `kind` or a `content`, not {record!r:.80}.")


def role(step: Step) -> str:
    """Who did what to whom."""
    return repr([step.get(name) for name in _ROLE])


def as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)


def said(step: Step) -> str:
    """A handoff with no words of its own says who is next."""
    return as_text(step.get("content") or (step.get("to") if step["kind"] == "handoff" else None) or "")


def arguments(step: Step) -> dict[str, Any]:
    """By name. Some senders record them as JSON text, or as one bare value."""
    args = step.get("args")
    try:
        named = json.loads(args) if isinstance(args, str) else args
    except ValueError:
        named = args
    return named if isinstance(named, dict) else {} if args is None else {"input": args}


class _Stretch(NamedTuple):
    repeated: int
    lap: slice


def find_lap(turns: Sequence[Sequence[Step]]) -> slice:
    """The last lap of the longest stretch that repeats word for word, or else in its roles; failing both, it all."""
    skipped = max(0, len(turns) - _SEARCHED)
    recent = turns[skipped:]
    exact = _longest([as_text([[step.get(name) for name in _WORDING] for step in turn]) for turn in recent])
    loose = _longest([repr(list(map(role, turn))) for turn in recent])
    lap = (exact if 2 * exact.repeated >= loose.repeated else loose).lap
    return slice(lap.start + skipped, lap.stop + skipped)


def _longest(keys: list[str]) -> _Stretch:
    best = _Stretch(0, slice(0, len(keys)))
    for size in range(1, min(_LONGEST_LAP, len(keys) // 2) + 1):
        repeated = 0
        for at in range(size, len(keys)):
            repeated = repeated + 1 if keys[at] == keys[at - size] else 0
            if repeated >= size and repeated > best.repeated:
                best = _Stretch(repeated, slice(at + 1 - size, at + 1))
    return best
