"""Reading a tool call: how it turned out, and what is left of it once ids and clocks are set aside."""

import re
from enum import IntEnum

import msgspec

from monitor.events import MARKER, Event, as_text


class Outcome(IntEnum):
    ANSWER = 0
    BLANK = 1  # No value at all: a search that found nothing, or an action with nothing to report.
    MISS = 2
    FAILURE = 3
    PENDING = 4


_FAILURE = re.compile(r"\W*(?:\w*(?:error|exception)\s*[:(]|traceback \(|failed to |an error occurred|错误|失败)", re.I)
_MISS = re.compile(
    r"\b(?:not found|(?:could ?n[o']t|cannot|can't|unable to|did ?n[o']t) (?:find|locate)|nothing (?:was )?found"
    r"|(?:no|0) (?:\w+ ){0,2}(?:results?|match(?:es)?|hits|records|found))\b|未找到|没有找到|无结果"
)
_BUSY = r"pending|running|queued|in[ _-]progress|processing|waiting|starting|building|provisioning|not[ _]ready"
_BUSY_WORD = re.compile(rf"{_BUSY}|处理中|进行中|排队")
_BUSY_STATE = re.compile(rf'(?:(?:status|state|phase)\W{{1,4}}|\b(?:is|are|still) |")(?:{_BUSY})\b')
_DONE_FLAGS = ("done", "ready", "finished", "complete", "completed")
_WAITS = re.compile(r"(?:^|[\W_])(?:sleep|wait|poll)(?:$|[\W_])", re.I)
_TAKES_NEXT = re.compile(r"(?:^|[\W_])(?:next|pop|dequeue|claim|receive)(?:$|[\W_])", re.I)
_SLEEP_COMMAND = re.compile(r"\bsleep[ (]+\d")
_ERROR_CLASSES = {
    "rate_limit": r"\b429\b|rate.?limit|too many requests|quota",
    "timeout": r"time[d ]*out|deadline",
    "permission": r"\b40[13]\b|unauthori[sz]ed|forbidden|permission|denied",
    "server": r"\b5(?:0[0234]|29)\b|overloaded|unavailable|internal server",
    "connection": r"connection|unreachable",
    "not_found": r"\b404\b|not ?found|no such|does not exist",
    "invalid_input": r"\b4(?:00|22)\b|invalid|validation|schema|typeerror|argument|required",
}
_ERROR_CLASS = {name: re.compile(pattern, re.I) for name, pattern in _ERROR_CLASSES.items()}

_STAMPS = r"(?:request|trace|span|correlation|call)_?id|nonce|idempotency_?key|attempts?|retry|retries"
_ARGUMENT_STAMP = re.compile(_STAMPS, re.I)
_RESULT_STAMP = re.compile(
    rf"{_STAMPS}|at|ts|now|time|timestamp|(?:created|sent|fetched|checked|generated)_?at"
    r"|(?:took|elapsed|duration|latency)\w*",
    re.I,
)
_ID_FIELD = re.compile(r"(?:\w+_)?(?:id|uuid)", re.I)
_ID_IN_TEXT = re.compile(
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|(?<![a-z])id_?[:=# ][ '\"#]*[\w-]*\d[\w-]*", re.I
)
# A time in the middle of a sentence is left alone: it may be the very thing being watched.
_STAMP_IN_TEXT = re.compile(
    r"\b(?:0x[0-9a-f]{6,}|(?:attempt|retry|request[ _]?id)\W{1,3}[\w-]*\d[\w-]*"
    r"|(?:in|took|after) [\d.]+ ?m?s(?:econds)?\b)"
    r"|^\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?(?=\]? \S)",
    re.I | re.M,
)
_DIGIT = re.compile("[0-9]")
_MASKED_CHARS = 600  # Longer results are compared as they are; masking is the slow part of reading one.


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
    if event.error or _FAILURE.match(body[:80]) or (isinstance(result, dict) and result.get("error")):
        return Outcome.FAILURE
    is_miss = _MISS.search(body[:80].lower())
    if not is_miss and len(body) < 400 and _is_busy(result, body.lower()):
        return Outcome.PENDING
    if is_miss or _is_empty_collection(result):
        return Outcome.MISS
    return Outcome.BLANK if body.strip() in ("", "None", "null") else Outcome.ANSWER


def is_wait(tool: str, arguments: str) -> bool:
    """A call made to let time pass shows the pace of a trace that has no timestamps."""
    return bool(_WAITS.search(tool) or ("sleep" in arguments and _SLEEP_COMMAND.search(arguments[:200])))


def error_class(error: str) -> str:
    return next((name for name, pattern in _ERROR_CLASS.items() if pattern.search(error[:300])), "other")


def steady_arguments(arguments: object) -> dict[str, object]:
    """The arguments by name. Ids stay, since they tell one item of a batch from the next."""
    return _without(_ARGUMENT_STAMP, arguments) if isinstance(arguments, dict) else {"": arguments}


def steady_result(result: object, tool: str, has_arguments: bool) -> str:
    """The result without what changes on every call."""
    # An id is a receipt for what was asked, unless it names what was found: in a list, or from a queue.
    is_receipt = has_arguments and not _TAKES_NEXT.search(tool)
    if isinstance(result, dict):
        kept = _without(_RESULT_STAMP, result)
        result = (_without(_ID_FIELD, kept) if is_receipt else kept) or result
    whole = canonical(result)
    if len(whole) > _MASKED_CHARS or isinstance(result, list):
        return whole
    if not _DIGIT.search(whole):
        return whole
    masked = _STAMP_IN_TEXT.sub("", whole)
    if is_receipt:
        unnamed, ids = _ID_IN_TEXT.subn("", masked)
        masked = unnamed if ids == 1 else masked
    return masked if masked.strip() else whole


def _without(names: re.Pattern[str], fields: dict[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in fields.items()
        if not names.fullmatch(name) or isinstance(value, dict | list) or MARKER.search(str(value))
    }


def canonical(value: object) -> str:
    """Keys are sorted because the database does not keep their order."""
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def _is_busy(result: object, body: str) -> bool:
    if isinstance(result, dict) and any(result.get(flag) is False for flag in _DONE_FLAGS):
        return True
    # In a longer text such a word counts only where a state is being reported.
    return bool(_BUSY_WORD.search(body) and (len(body) < 80 or _BUSY_STATE.search(as_text(result).lower())))


def _is_empty_collection(result: object) -> bool:
    if not isinstance(result, dict):
        return result == []
    collections = [value for value in result.values() if isinstance(value, list | dict)]
    named = any(name in result for name in ("results", "items", "hits", "matches", "documents", "data", "rows"))
    return bool(collections) and not any(collections) and (named or not any(result.values()))
