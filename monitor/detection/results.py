"""How a tool call turned out."""

import re
from enum import IntEnum

import msgspec

from monitor.detection import cues
from monitor.events import Event, as_text

_DONE_FLAGS = ("done", "ready", "finished", "complete", "completed")
_STATES = ("status", "state", "phase")
_COLLECTIONS = ("results", "items", "hits", "matches", "documents", "data", "rows")
_SLEEP_COMMAND = re.compile(r"\bsleep[ (]+\d")


class Outcome(IntEnum):
    ANSWER = 0
    BLANK = 1  # No value at all: a search that found nothing, or an action with nothing to report.
    MISS = 2
    FAILURE = 3
    PENDING = 4


def parsed(value: object) -> object:
    """Frameworks often hand over JSON as text."""
    if isinstance(value, str) and value[:1] in ("{", "[") and value.count("[") + value.count("{") < 200:
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            return value
    return value


def outcome(event: Event, result: object, body: str) -> Outcome:
    """`result` is the parsed result, and `body` its values as text."""
    start = body[:80].lower()
    if event.error or cues.FAILURE.found_in(start) or (isinstance(result, dict) and _reports_failure(result)):
        return Outcome.PENDING if cues.NOT_READY.found_in(start) else Outcome.FAILURE
    if cues.MISS.found_in(start) and not cues.NOT_READY.found_in(start):
        return Outcome.MISS
    is_empty = _is_empty_collection(result)
    if len(body) < 400 and _is_busy(result, "" if is_empty else body):
        return Outcome.PENDING
    if is_empty:
        return Outcome.MISS
    if body.strip() not in ("", "None", "null"):
        return Outcome.ANSWER
    return Outcome.MISS if looks_up(event) else Outcome.BLANK


def looks_up(event: Event) -> bool:
    """Whether a call is made for its result, as against for its effect."""
    asks = isinstance(event.args, dict) and ("q" in event.args or "query" in event.args)
    return asks or "looks_up" in cues.tool_hints(event.tool or "")


def is_wait(tool: str, arguments: str) -> bool:
    """A call made to let time pass shows the pace of a trace that has no timestamps."""
    return "waits" in cues.tool_hints(tool) or bool("sleep" in arguments and _SLEEP_COMMAND.search(arguments[:200]))


def may_yet_change(event: Event, body: str) -> bool:
    """Whether a call asks how something stands, and is told neither that it is over nor that there is no such thing."""
    result, start = parsed(event.result), body[:200].lower()
    gives_state = isinstance(result, dict) and len(result) <= 3 and any(name in result for name in _STATES)
    asks = "asks_status" in cues.tool_hints(event.tool or "") and not looks_up(event)
    return (asks or gives_state) and not cues.OVER.found_in(start) and "not found" not in start


def _reports_failure(result: dict[str, object]) -> bool:
    refused = result.get("ok") is False or result.get("success") is False or result.get("status") == "error"
    return refused or bool(result.get("error") or result.get("isError"))


def _is_busy(result: object, body: str) -> bool:
    if isinstance(result, dict):
        if any(result.get(flag) is False for flag in _DONE_FLAGS):
            return True
        return cues.BUSY_STATE.found_in(as_text(result).lower())
    # In a longer text such a word counts only where a state is being reported.
    return (len(body) < 80 and cues.BUSY.found_in(body.lower())) or cues.BUSY_STATE.found_in(body.lower())


def _is_empty_collection(result: object) -> bool:
    if not isinstance(result, dict):
        return result == []
    collections = [value for value in result.values() if isinstance(value, list | dict)]
    named = any(name in result for name in _COLLECTIONS)
    return bool(collections) and not any(collections) and (named or not any(result.values()))
