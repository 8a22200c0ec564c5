"""A tool call, reduced to what the judges compare."""

import re
from functools import lru_cache

import msgspec

from monitor.detection import cues, results, steady, text
from monitor.detection.graph import agent_name, tool_name
from monitor.detection.results import Outcome
from monitor.detection.text import Likeness
from monitor.events import Event

FIELDS = 8
TERMS = 24
PHRASE_CHARS = 400
DOCUMENT_CHARS = 80  # Arguments this long hold more than names and numbers.

_CODE = re.compile(r"[/\\=|<>{};$_@\n]|\s-|\w\.\w")
_PATH = re.compile(r"(?!\w+://)\S*(?:/|\.[A-Za-z]{1,5}$)\S*")


class Argument(msgspec.Struct, frozen=True, array_like=True):
    fingerprint: int
    terms: list[int]  # Empty unless the value is a short phrase; nothing else can be reworded.
    is_prose: bool
    is_text: bool  # More than a name or a number.
    is_number: bool = False


class Call(msgspec.Struct, array_like=True):
    position: int
    tool: str
    request: int
    arguments: dict[str, Argument]
    outcome: Outcome
    sketch: list[int]  # Of the answer, or of the error without what it quotes from the arguments.
    exchange: int  # The request with its result.
    target: int  # The file that it acts on, if it names one; else the request.
    looks_bad: bool  # It failed, or its output tells of a failure.
    makes_something: bool = False  # It takes some text and answers with a receipt.
    informs: bool = False  # A good part of its result had not been seen.
    was_stale: bool = False

    @property
    def is_question(self) -> bool:
        phrases = [argument.is_prose for argument in self.arguments.values() if argument.terms]
        return bool(phrases) and all(phrases)

    @property
    def has_path(self) -> bool:
        return self.target != self.request

    @property
    def destination(self) -> int:
        """What it writes to: its file, or else whatever its shorter arguments name."""
        names = [
            str(argument.fingerprint) for argument in self.arguments.values() if argument.terms or not argument.is_text
        ]
        return self.target if self.has_path else text.fingerprint(self.tool, *names)

    def likeness(self, earlier: "Call") -> Likeness:
        changed = [
            (earlier.arguments[name], argument)
            for name, argument in self.arguments.items()
            if name in earlier.arguments and earlier.arguments[name].fingerprint != argument.fingerprint
        ]
        return min((text.likeness(old.terms, new.terms) for old, new in changed), default=Likeness.UNRELATED)

    def differs_only_in_numbers(self, earlier: "Call") -> bool:
        changed = (new for name, new in self.arguments.items() if new != earlier.arguments.get(name))
        return self.arguments.keys() == earlier.arguments.keys() and all(argument.is_number for argument in changed)

    def resembles(self, earlier: "Call") -> bool:
        """Whether the two came back with much the same."""
        return len(set(self.sketch).intersection(earlier.sketch)) >= 0.7 * max(len(self.sketch), len(earlier.sketch))


def read_call(event: Event, position: int, arguments: dict[str, object], asked: str, result: object, body: str) -> Call:
    tool = tool_name(event)
    outcome = results.outcome(event, result, body)
    request = text.fingerprint(agent_name(event), tool, asked)
    answer, has_receipt = steady.steady_result(result, tool, bool(event.args))
    paths = (value for value in arguments.values() if isinstance(value, str) and len(value) < 300)
    path = next((value for value in paths if _PATH.fullmatch(value)), None)
    return Call(
        position=position,
        tool=tool,
        request=request,
        arguments=_read_arguments(arguments),
        outcome=outcome,
        sketch=[],
        exchange=text.fingerprint(str(request), answer),
        target=request if path is None else text.fingerprint(path),
        looks_bad=outcome is Outcome.FAILURE or cues.REPORTED_FAILURE.found_in(body[-400:]),
        makes_something=has_receipt and len(asked) >= DOCUMENT_CHARS,
    )


def _read_arguments(arguments: dict[str, object]) -> dict[str, Argument]:
    texts = ((name, steady.canonical(arguments[name])) for name in sorted(arguments)[:FIELDS])
    return {name[:40]: _read_argument(whole, isinstance(arguments[name], str)) for name, whole in texts}


def _read_argument(whole: str, is_string: bool) -> Argument:
    if len(whole) >= PHRASE_CHARS:
        return Argument(text.fingerprint(whole), [], False, text.is_phrase(whole))
    return _read_short_argument(whole, is_string)


@lru_cache(maxsize=1024)  # Most arguments are the same from one call to the next.
def _read_short_argument(whole: str, is_string: bool) -> Argument:
    words, is_text = [] if text.is_partial(whole) else text.words(whole), text.is_phrase(whole)
    is_phrase = 0 < len(words) <= TERMS and (whole.isalpha() or "," in whole or is_text)
    is_prose = is_phrase and is_string and not _CODE.search(whole)
    return Argument(text.fingerprint(whole), text.terms(words) if is_phrase else [], is_prose, is_text, whole.isdigit())
