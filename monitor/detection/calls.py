"""Did a tool call bring anything new?"""

import re
from typing import NamedTuple

import msgspec

from monitor.detection import cues, results, steady, text
from monitor.detection.call import DOCUMENT_CHARS, Call, read_call
from monitor.detection.meaning import Meanings
from monitor.detection.memory import Sightings
from monitor.detection.moment import Moment
from monitor.detection.results import Outcome
from monitor.detection.text import Likeness
from monitor.detection.verdicts import NEUTRAL, PROGRESS, Sign, Verdict
from monitor.events import MARKER, Event

RECENT = 5
MISSED_TERMS = 96
SKETCH = 16
ACKNOWLEDGEMENT_WORDS = 12
SAME_QUESTION = 0.6

_DECIMAL = re.compile(r"\b0\.\d+")
_TALLY = re.compile(r"\d (?:fail|error|pass)")  # Numbers that say how far there is still to go.


class _Answer(NamedTuple):
    body: str
    length: int  # In words.
    novelty: float


class Calls(msgspec.Struct, array_like=True):
    recent: list[Call] = []
    requests: Sightings = msgspec.field(default_factory=Sightings)
    exchanges: Sightings = msgspec.field(default_factory=Sightings)
    missed_terms: list[int] = []  # Of the questions in a row that found nothing.
    meanings: Meanings = msgspec.field(default_factory=Meanings)

    def judge(self, event: Event, now: Moment) -> tuple[Call, text.Passage | None, Verdict]:
        """The call as read, the document that it wrote, if any, and the verdict."""
        arguments = steady.steady_arguments(results.parsed(event.args))
        asked = steady.canonical(arguments)
        result = event.error or results.parsed(event.result)
        body = text.leaves(result)
        call = read_call(event, now.position, arguments, asked, result, body)
        original = self.exchanges.note(call.exchange, now.position)
        asked_before = self.requests.note(call.request, now.position) is not None
        now.pace.attempt(event.ts)
        if call.outcome is not Outcome.FAILURE and results.is_wait(call.tool, asked):
            now.pace.paused_at = now.position

        answer = _telling_words(body, asked if call.outcome in (Outcome.FAILURE, Outcome.MISS) else "")
        hashes, _ = text.sample(answer)
        call.sketch = hashes[:SKETCH]
        novelty = now.phrases.learn(hashes)
        call.informs = novelty > (0.25 if len(answer) >= ACKNOWLEDGEMENT_WORDS else 0)

        if original is None and asked_before:
            original = self._same_setback(call, body, now)
        verdict = self._weigh(event, call, original, asked_before, _Answer(body, len(answer), novelty), now)
        call.was_stale = verdict.sign is Sign.STALE
        self.recent = [*self.recent[1 - RECENT :], call]
        if verdict.sign is Sign.FAILED:
            verdict = msgspec.structs.replace(verdict, error_class=cues.error_class(body))
        # A call that answers at length is more than a save, unless it names the file that it writes.
        saves = call.has_path or len(answer) < ACKNOWLEDGEMENT_WORDS
        writes = saves and len(asked) >= DOCUMENT_CHARS and call.outcome is not Outcome.FAILURE
        return call, text.Passage(text.leaves(arguments)) if writes else None, verdict

    def _same_setback(self, call: Call, body: str, now: Moment) -> int | None:
        """Where the same call last failed or missed in the same words, whatever the numbers in them."""
        if call.outcome not in (Outcome.FAILURE, Outcome.MISS) or _TALLY.search(body[-400:]):
            return None
        alike = (old for old in reversed(self.recent) if (old.request, old.sketch) == (call.request, call.sketch))
        return next((old.position for old in alike if old.position > now.progress_at), None)

    def _weigh(
        self, event: Event, call: Call, original: int | None, asked_before: bool, answer: _Answer, now: Moment
    ) -> Verdict:
        is_polling = call.tool in now.settings.polling_tools and call.outcome is not Outcome.FAILURE
        if is_polling and (original is not None or call.outcome is not Outcome.ANSWER):
            now.pace.paused_at = now.position
            return Verdict(Sign.WAITING, original=original, moves_on=True)
        if original is not None:
            return self._judge_repeat(event, call, original, answer.body, now)
        if "muses" in cues.tool_hints(call.tool) and self.recent and self.recent[-1].position > now.progress_at:
            return NEUTRAL  # A thought, or a look at the clock, mends no setback.
        if call.outcome in (Outcome.FAILURE, Outcome.MISS, Outcome.BLANK):
            return self._judge_setback(call, text.leaves(event.args), answer.body, now)
        if is_polling or asked_before or text.is_partial(answer.body):
            return PROGRESS
        if answer.length >= ACKNOWLEDGEMENT_WORDS:
            return self._judge_answer(call, answer.novelty)
        if answer.novelty or answer.length < 3 or not results.looks_up(event):
            return PROGRESS
        is_reworded = any(old.tool == call.tool and call.likeness(old) is Likeness.REWORDED for old in self.recent)
        return Verdict(Sign.STALE, firm=0.7 * is_reworded, soft=0.1, wanders=True)

    def _judge_repeat(self, event: Event, call: Call, original: int, body: str, now: Moment) -> Verdict:
        """The same call with the same result."""
        outcome, pace, progress_at = call.outcome, now.pace, now.progress_at
        paused, rested = pace.paused_since(original), pace.rested_at > original
        if outcome is Outcome.FAILURE:
            if not rested and cues.error_class(body) in ("permission", "schema"):
                paused = False  # No wait can mend these.
            elif rested or pace.is_backing_off():
                return Verdict(Sign.FAILED, soft=0.25, original=original, moves_on=True)
            elif paused or pace.backoff:
                # A wait that no longer grows makes retries of a dead service slower, and no more use.
                return Verdict(Sign.FAILED, firm=0.25, original=original)
        elif paused and not rested and outcome is Outcome.MISS and results.looks_up(event):
            return Verdict(Sign.EMPTY, soft=0.5, original=original)
        elif pace.is_unhurried() and results.may_yet_change(event, body):
            paused = True
        elif (
            self.recent[-1].request == call.request
            and self.recent[-1].exchange != call.exchange
            and outcome is Outcome.ANSWER
        ):
            paused = True  # A reading that has changed since the last look, to a value seen before.
        if outcome is Outcome.PENDING and pace.is_spinning() and not paused:
            return Verdict(Sign.WAITING, firm=0.1, original=original)
        if outcome is Outcome.PENDING or paused:
            is_scheduled = outcome is not Outcome.PENDING and rested
            return Verdict(Sign.WAITING, soft=0.0 if is_scheduled else 0.04, original=original, moves_on=True)
        sign = {Outcome.FAILURE: Sign.FAILED, Outcome.MISS: Sign.EMPTY}.get(outcome, Sign.REPEAT)
        # Looking again after a change is a check, however many things are looked at. Only a third look is firm.
        if original <= progress_at:
            return Verdict(sign, soft=0.5 if sign is Sign.REPEAT and original < progress_at else 1.0, original=original)
        # The first blank passed for an action, so its repeats have that step to make up.
        is_blank_again = outcome is Outcome.BLANK and self.recent[-1].request == call.request
        return Verdict(sign, firm=1.5 if is_blank_again else 1.0, original=original)

    def _judge_setback(self, call: Call, question: str, body: str, now: Moment) -> Verdict:
        """A call that failed or found nothing, and is no exact repeat."""
        sign = Sign.FAILED if call.outcome is Outcome.FAILURE else Sign.EMPTY
        setbacks = [old for old in self.recent if old.position >= now.progress_at and old.outcome is not Outcome.ANSWER]
        if call.outcome is Outcome.FAILURE:
            if any(old.request == call.request for old in setbacks):
                return NEUTRAL  # The same call fails in a new way, so something has moved.
            setbacks = [old for old in setbacks if old.outcome is not Outcome.FAILURE or call.resembles(old)]
            # Other items cannot help with a call whose very form is refused.
            failures = [old for old in setbacks if old.outcome is Outcome.FAILURE]
            if failures and cues.error_class(body) == "schema" and not _judges_items(call, failures[-1]):
                return Verdict(sign, firm=0.8)
        likeness = max((call.likeness(old) for old in setbacks), default=Likeness.UNRELATED)
        if call.is_question and call.outcome is not Outcome.FAILURE:
            likeness = self._judge_question(call, question, likeness, bool(setbacks), now)
        if call.outcome is Outcome.BLANK:
            # Most blank results come from actions, so only a reworded question counts as having found nothing.
            return Verdict(sign, firm=0.6) if call.is_question and likeness is Likeness.REWORDED else PROGRESS
        if likeness is Likeness.REWORDED:
            return Verdict(sign, firm=1.0, wanders=True)
        is_next_item = likeness is Likeness.TEMPLATE or (
            not call.is_question and all(old.tool == call.tool for old in setbacks)
        )
        return Verdict(sign, soft=1.0, moves_on=True, wanders=not is_next_item)

    def _judge_question(self, call: Call, question: str, likeness: Likeness, goes_on: bool, now: Moment) -> Likeness:
        """A question may be like no single one before it, and still only reshuffle their words or their sense."""
        terms = {term for argument in call.arguments.values() for term in argument.terms}
        known = set(self.missed_terms) if goes_on else set()
        self.missed_terms = [*(self.missed_terms if goes_on else []), *sorted(terms - known)][-MISSED_TERMS:]
        if call.outcome is Outcome.MISS and likeness is Likeness.UNRELATED and len(terms) > 1 and terms <= known:
            return Likeness.REWORDED
        if likeness is Likeness.UNRELATED and goes_on and call.outcome is Outcome.MISS:
            is_same = self.meanings.nearest(now.progress_at, question, now.embed) >= SAME_QUESTION
            return Likeness.REWORDED if is_same else likeness
        return likeness

    def _judge_answer(self, call: Call, novelty: float) -> Verdict:
        """A call that answered at some length, and was not made before."""
        earlier = [old for old in self.recent if old.tool == call.tool and old.outcome is Outcome.ANSWER]
        if novelty > 0.25:
            return PROGRESS
        if call.is_question and any(call.likeness(old) is Likeness.REWORDED for old in earlier):
            return Verdict(Sign.STALE, firm=0.7, wanders=True)
        if call.is_question and earlier and earlier[-1].was_stale and novelty < 0.1:
            return Verdict(Sign.STALE, soft=0.1, wanders=True)
        # An edit may be answered with lines already read, and an answer much like the last few is a form filled in.
        may_write = any(argument.is_text for argument in call.arguments.values())
        if novelty == 0 and (call.is_question or not may_write) and any(call.sketch == old.sketch for old in earlier):
            is_form = any(call.likeness(old) is Likeness.TEMPLATE for old in earlier)
            return PROGRESS if is_form else Verdict(Sign.STALE, soft=0.1, wanders=True)
        if novelty > 0.15 or may_write or any(call.resembles(old) for old in earlier):
            return PROGRESS
        return Verdict(Sign.STALE, firm=0.4, wanders=True)


def _judges_items(call: Call, last: Call) -> bool:
    """Whether a refusal is a verdict on one item of a batch, and not on the form of the call."""
    return "validates" in cues.tool_hints(call.tool) or call.differs_only_in_numbers(last)


def _telling_words(body: str, quoted: str) -> list[bytes]:
    """A result's words without search scores, which always differ. A setback also loses what it quotes, and numbers."""
    words = text.words(_DECIMAL.sub("", body) if "0." in body else body)
    if not quoted or MARKER.search(body):
        return words
    left_out = set(text.words(quoted))
    return [word for word in words if word not in left_out and (word.isalpha() or not word.isascii())]
