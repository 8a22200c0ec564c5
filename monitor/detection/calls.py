"""Did a tool call bring anything new?"""

import re

import msgspec

from monitor.detection import results, text
from monitor.detection.graph import agent_name, tool_name
from monitor.detection.memory import Phrases, Sightings
from monitor.detection.pace import Pace
from monitor.detection.results import Outcome
from monitor.detection.text import Likeness
from monitor.detection.verdicts import NEUTRAL, PROGRESS, Sign, Verdict
from monitor.events import MARKER, Event

RECENT = 5
FIELDS = 8
TERMS = 24
SKETCH = 16
ACKNOWLEDGEMENT_WORDS = 12

_CODE = re.compile(r"[/\\=|<>{};$_@\n]|\s-|\w\.\w")
_DECIMAL = re.compile(r"\b0\.\d+")


class Argument(msgspec.Struct, array_like=True):
    fingerprint: int
    terms: list[int]  # Empty unless the value is a short phrase; nothing else can be reworded.
    is_prose: bool
    is_text: bool  # More than a name or a number.


class Call(msgspec.Struct, array_like=True):
    position: int
    tool: str
    request: int
    arguments: dict[str, Argument]
    outcome: Outcome
    sketch: list[int]  # Of the answer, or of the error without what it quotes from the arguments.
    was_stale: bool = False

    @property
    def is_question(self) -> bool:
        phrases = [argument.is_prose for argument in self.arguments.values() if argument.terms]
        return bool(phrases) and all(phrases)

    def likeness(self, earlier: "Call") -> Likeness:
        changed = [
            (earlier.arguments[name], argument)
            for name, argument in self.arguments.items()
            if name in earlier.arguments and earlier.arguments[name].fingerprint != argument.fingerprint
        ]
        return min((text.likeness(old.terms, new.terms) for old, new in changed), default=Likeness.UNRELATED)

    def resembles(self, earlier: "Call") -> bool:
        """Whether the two came back with much the same."""
        return len(set(self.sketch).intersection(earlier.sketch)) >= 0.7 * max(len(self.sketch), len(earlier.sketch))


class Calls(msgspec.Struct, array_like=True):
    recent: list[Call] = []
    requests: Sightings = msgspec.field(default_factory=Sightings)
    exchanges: Sightings = msgspec.field(default_factory=Sightings)  # A request with its result.

    def judge(self, event: Event, position: int, progress_at: int, phrases: Phrases, pace: Pace) -> Verdict:
        tool, arguments = tool_name(event), results.steady_arguments(results.parsed(event.args))
        asked = results.canonical(arguments)
        result = event.error or results.parsed(event.result)
        body = text.leaves(result)
        outcome = results.outcome(event, result, body)
        request = text.fingerprint(agent_name(event), tool, asked)
        call = Call(position, tool, request, _read_arguments(arguments), outcome, [])
        exchange = text.fingerprint(str(request), results.steady_result(result, tool, bool(event.args)))
        original = self.exchanges.note(exchange, position)
        asked_before = self.requests.note(request, position) is not None
        pace.attempt(event.ts)
        if outcome is not Outcome.FAILURE and results.is_wait(tool, asked):
            pace.paused_at = position

        # Scores from 0 to 1 differ on every search, even one that finds the same passages.
        answer = text.words(_DECIMAL.sub("", body) if "0." in body else body)
        if outcome is Outcome.FAILURE and not MARKER.search(body):
            quoted = set(text.words(asked))
            answer = [word for word in answer if word not in quoted and not word[:1].isdigit()]
        hashes = text.sample(text.trigrams(answer))
        call.sketch = hashes[:SKETCH]
        novelty = phrases.learn(hashes)

        if original is not None:
            verdict = self._judge_repeat(call, original, progress_at, pace)
        elif outcome in (Outcome.FAILURE, Outcome.MISS, Outcome.BLANK):
            verdict = self._judge_setback(call, progress_at, pace)
        elif asked_before or len(answer) < ACKNOWLEDGEMENT_WORDS or text.is_partial(body):
            verdict = PROGRESS
        else:
            verdict = self._judge_answer(call, novelty)
        call.was_stale = verdict.sign is Sign.STALE
        self.recent = [*self.recent[1 - RECENT :], call]
        if verdict.sign is Sign.FAILED:
            return msgspec.structs.replace(verdict, error_class=results.error_class(body))
        return verdict

    def _judge_repeat(self, call: Call, original: int, progress_at: int, pace: Pace) -> Verdict:
        """The same call with the same result."""
        outcome, paused = call.outcome, pace.paused_since(original)
        if outcome is Outcome.FAILURE and (paused or pace.is_backing_off()):
            return Verdict(Sign.FAILED, soft=0.25, original=original, moves_on=True)
        if outcome is Outcome.PENDING and pace.is_spinning() and not paused:
            return Verdict(Sign.WAITING, firm=0.1, original=original)
        if outcome is Outcome.PENDING or paused:
            is_scheduled = outcome is not Outcome.PENDING and pace.rested_at > original
            return Verdict(Sign.WAITING, soft=0.0 if is_scheduled else 0.1, original=original, moves_on=True)
        sign = {Outcome.FAILURE: Sign.FAILED, Outcome.MISS: Sign.EMPTY}.get(outcome, Sign.REPEAT)
        # Looking again after a change is a check, however many things are looked at. Only a third look is firm.
        if original <= progress_at:
            return Verdict(sign, soft=0.5 if sign is Sign.REPEAT and original < progress_at else 1.0, original=original)
        # The first blank passed for an action, so its repeats have that step to make up.
        is_blank_again = outcome is Outcome.BLANK and self.recent[-1].request == call.request
        return Verdict(sign, firm=1.5 if is_blank_again else 1.0, original=original)

    def _judge_setback(self, call: Call, progress_at: int, pace: Pace) -> Verdict:
        """A call that failed or found nothing, and is no exact repeat."""
        sign = Sign.FAILED if call.outcome is Outcome.FAILURE else Sign.EMPTY
        setbacks = [old for old in self.recent if old.position >= progress_at and old.outcome is not Outcome.ANSWER]
        if call.outcome is Outcome.BLANK:
            # Most blank results come from actions, so only a reworded question counts as having found nothing.
            asked_before = any(old.tool == call.tool and call.likeness(old) is Likeness.REWORDED for old in setbacks)
            return Verdict(sign, firm=0.6) if call.is_question and asked_before else PROGRESS
        if call.outcome is Outcome.FAILURE:
            if any(old.request == call.request for old in setbacks):
                return NEUTRAL  # The same call fails in a new way, so something has moved.
            setbacks = [old for old in setbacks if old.outcome is not Outcome.FAILURE or call.resembles(old)]
        likeness = max((call.likeness(old) for old in setbacks), default=Likeness.UNRELATED)
        if likeness is Likeness.REWORDED:
            return Verdict(sign, firm=1.0)
        return Verdict(sign, soft=1.0, moves_on=likeness is Likeness.UNRELATED or not call.is_question)

    def _judge_answer(self, call: Call, novelty: float) -> Verdict:
        """A call that answered at some length, and was not made before."""
        earlier = [old for old in self.recent if old.tool == call.tool and old.outcome is Outcome.ANSWER]
        if novelty > 0.25:
            return PROGRESS
        if call.is_question and any(call.likeness(old) is Likeness.REWORDED for old in earlier):
            return Verdict(Sign.STALE, firm=0.7)
        if call.is_question and earlier and earlier[-1].was_stale and novelty < 0.1:
            return NEUTRAL
        # An edit may be answered with lines already read, and an answer much like the last few is a form filled in.
        may_write = any(argument.is_text for argument in call.arguments.values())
        if novelty > 0.15 or may_write or any(call.resembles(old) for old in earlier):
            return PROGRESS
        return Verdict(Sign.STALE, firm=0.4)


def _read_arguments(arguments: dict[str, object]) -> dict[str, Argument]:
    read = {}
    for name in sorted(arguments)[:FIELDS]:
        whole = results.canonical(arguments[name])
        words = text.words(whole) if len(whole) < 400 and not text.is_partial(whole) else []
        is_phrase = 0 < len(words) <= TERMS and (whole.isalpha() or "," in whole or text.is_phrase(whole))
        is_prose = is_phrase and isinstance(arguments[name], str) and not _CODE.search(whole)
        read[name[:40]] = Argument(
            text.fingerprint(whole), text.terms(words) if is_phrase else [], is_prose, text.is_phrase(whole)
        )
    return read
