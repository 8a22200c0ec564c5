"""What is left of a call once ids, clocks and counters are set aside."""

import re
from functools import lru_cache

import msgspec

from monitor.detection.cues import Cue, tool_hints
from monitor.events import MARKER

_MASKED_CHARS = 600  # Masking is the slow part of reading a result.

_ARGUMENT_STAMP = (
    r"(?:request|trace|span|correlation|call)_?id|nonce|idempotency_?key|attempts?(?:_\w+)?|retry(?:_count)?|retries"
)
_RESULT_STAMP = (
    rf"{_ARGUMENT_STAMP}|at|ts|now|time|timestamp|server_?time|as_of|(?:took|elapsed|duration|latency)\w*"
    r"|(?:created|sent|fetched|checked|generated|retrieved|received|served|updated)_?at"
    r"|\w+_ms|iteration|seq|sequence|counter|(?:call|request)_?(?:count|number|no)"
)
_ID_FIELD = r"(?:\w+_)?(?:id|uuid)"

_DIGIT = re.compile("[0-9]")
_LABELLED_ID = re.compile(r"id(?<![a-z]id)_?[:=# ][ '\"#]*[\w-]*\d[\w-]*")
_HEX_RUN = re.compile("[0-9a-f]{8}")
_HEX_ID = re.compile(
    r"(?<![a-z0-9])(?<!hash=)(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?=\d*[a-f])[0-9a-f]{8,32})\b"
)
_TIME = r"(?:\d{4}-\d\d-\d\d[t ])?\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:z|[+-]\d\d:?\d\d)?"
_MESSAGE_STAMP = re.compile(
    rf"^\[?{_TIME}\]?|[(\[](?:attempt|retry|try|depth|hop|turn|round) #?\d+(?:/\d+)?[)\]]", re.IGNORECASE
)
# Only a time that says when the result was made is set aside. Any other may be the very thing being watched.
_STAMPS = [
    (Cue(stems), re.compile(pattern, re.MULTILINE))
    for stems, pattern in {
        "0x": r"\b0x[0-9a-f]{6,}",
        "attempt|try|req|call": r"\b(?:attempt|retry|try|request[ _]?id|req|call)\W{1,3}[\w-]*\d[\w-]*",
        "in |took|after": r"(?:in|took|after) [\d.]+ ?m?s(?:econds)?\b",
        ":": rf"(?:\b(?:at|as of|checked|updated|timestamp|ts)\W{{1,3}}|^\[?|\[){_TIME}",
    }.items()
]


def canonical(value: object) -> str:
    """Keys are sorted, since their order means nothing."""
    return value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()


def steady_arguments(arguments: object) -> dict[str, object]:
    """The arguments by name. Ids stay, since they tell one item of a batch from the next."""
    return _without(_ARGUMENT_STAMP, arguments) if isinstance(arguments, dict) else {"": arguments}


def steady_result(result: object, tool: str, has_arguments: bool) -> tuple[str, bool]:
    """The result without what changes on every call, and whether it held a receipt."""
    # An id is a receipt for what was asked, unless it names what was found: in a list, or from a queue.
    may_be_receipt = has_arguments and "takes_next" not in tool_hints(tool)
    has_receipt = False
    if isinstance(result, dict):
        kept = {name: _unstamped(value) for name, value in _without(_RESULT_STAMP, result).items()}
        unnamed = _without(_ID_FIELD, kept) if may_be_receipt else kept
        has_receipt, result = len(unnamed) < len(kept), unnamed or result
    elif isinstance(result, list):
        return canonical([_unstamped(item) or item for item in result] if len(result) <= 20 else result), False
    whole = canonical(result)
    # Stamps stand at the start of a long result, if anywhere.
    start = whole if len(whole) <= _MASKED_CHARS else whole[:120]
    if not _DIGIT.search(start):
        return whole, has_receipt
    masked = start.lower()
    for cue, stamp in _STAMPS:
        if cue.found_in(masked):
            masked = stamp.sub("", masked)
    if may_be_receipt:
        anonymous, labelled = _LABELLED_ID.subn("", masked)
        anonymous, bare = _HEX_ID.subn("", anonymous) if _HEX_RUN.search(anonymous) else (anonymous, 0)
        if labelled <= 1 and 0 < labelled + bare <= 2:
            masked, has_receipt = anonymous, True
    return (masked + whole[len(start) :] if masked.strip() else whole), has_receipt


def steady_message(content: str) -> str:
    """A message without a time at its start or a counter in brackets."""
    has_room = "(" in content or "[" in content or content[:1].isdigit()
    return (_MESSAGE_STAMP.sub("", content) if has_room and len(content) <= _MASKED_CHARS else content).strip()


def _unstamped(value: object) -> object:
    return _without(_RESULT_STAMP, value) if isinstance(value, dict) else value


def _without(names: str, fields: dict[str, object]) -> dict[str, object]:
    return {
        name: value
        for name, value in fields.items()
        if not _is_one_of(names, name[:64]) or isinstance(value, dict | list) or MARKER.search(str(value))
    }


@lru_cache(maxsize=4096)
def _is_one_of(names: str, name: str) -> bool:
    return re.fullmatch(names, name, re.IGNORECASE) is not None
