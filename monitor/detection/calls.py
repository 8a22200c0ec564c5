"""Did a tool call bring anything new?"""

import re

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

        answer = _telling_words(body, asked if call.outcome is Outcome.FAILURE else "")
        hashes, _ = text.sample(answer)
        call.sketch = hashes[:SKETCH]
        novelty = now.phrases.learn(hashes)
        call.informs = novelty > (0.25 if len(answer) >= ACKNOWLEDGEMENT_WORDS else 0)

        is_polling = call.tool in now.settings.polling_tools and call.outcome is not Outcome.FAILURE
        if is_polling and (original is not None or call.outcome is not Outcome.ANSWER):
            now.pace.paused_at = now.position
            verdict = Verdict(Sign.WAITING, original=original, moves_on=True)
        elif original is not None:
            verdict = self._judge_repeat(call, original, body, now)
        elif call.outcome in (Outcome.FAILURE, Outcome.MISS, Outcome.BLANK):
            verdict = self._judge_setback(call, arguments, body, now)
        elif is_polling or asked_before or text.is_partial(body):
            verdict = PROGRESS
        elif len(answer) < ACKNOWLEDGEMENT_WORDS:
            is_brush_off = novelty == 0 and len(answer) >= 3 and results.looks_up(event)
            verdict = Verdict(Sign.STALE, soft=0.1, wanders=True) if is_brush_off else PROGRESS
        else:
            verdict = self._judge_answer(call, novelty)
        call.was_stale = verdict.sign is Sign.STALE
        self.recent = [*self.recent[1 - RECENT :], call]
        if verdict.sign is Sign.FAILED:
            verdict = msgspec.structs.replace(verdict, error_class=cues.error_class(body))
        # A call that answers at length is more than a save, unless it names the file that it writes.
        saves = call.has_path or len(answer) < ACKNOWLEDGEMENT_WORDS
        writes = saves and len(asked) >= DOCUMENT_CHARS and call.outcome is not Outcome.FAILURE
        return call, text.Passage(text.leaves(arguments)) if writes else None, verdict

    def _judge_repeat(self, call: Call, original: int, body: str, now: Moment) -> Verdict:
        """The same call with the same result."""
        outcome, pace, progress_at = call.outcome, now.pace, now.progress_at
        paused = pace.paused_since(original)
        if outcome is Outcome.FAILURE and (pace.rested_at > original or pace.is_backing_off()):
            return Verdict(Sign.FAILED, soft=0.25, original=original, moves_on=True)
        if outcome is Outcome.FAILURE and paused:
            # A wait that does not grow makes retries of a dead service slower, and no more use.
            return Verdict(Sign.FAILED, firm=0.25, original=original)
        paused |= outcome is not Outcome.FAILURE and pace.is_unhurried() and results.may_yet_change(call.tool, body)
        if outcome is Outcome.PENDING and pace.is_spinning() and not paused:
            return Verdict(Sign.WAITING, firm=0.1, original=original)
        if outcome is Outcome.PENDING or paused:
            is_scheduled = outcome is not Outcome.PENDING and pace.rested_at > original
            return Verdict(Sign.WAITING, soft=0.0 if is_scheduled else 0.04, original=original, moves_on=True)
        sign = {Outcome.FAILURE: Sign.FAILED, Outcome.MISS: Sign.EMPTY}.get(outcome, Sign.REPEAT)
        # Looking again after a change is a check, however many things are looked at. Only a third look is firm.
        if original <= progress_at:
            return Verdict(sign, soft=0.5 if sign is Sign.REPEAT and original < progress_at else 1.0, original=original)
        # The first blank passed for an action, so its repeats have that step to make up.
        is_blank_again = outcome is Outcome.BLANK and self.recent[-1].request == call.request
        return Verdict(sign, firm=1.5 if is_blank_again else 1.0, original=original)

    def _judge_setback(self, call: Call, arguments: dict[str, object], body: str, now: Moment) -> Verdict:
        """A call that failed or found nothing, and is no exact repeat."""
        sign = Sign.FAILED if call.outcome is Outcome.FAILURE else Sign.EMPTY
        setbacks = [old for old in self.recent if old.position >= now.progress_at and old.outcome is not Outcome.ANSWER]
        if call.outcome is Outcome.FAILURE:
            if any(old.request == call.request for old in setbacks):
                return NEUTRAL  # The same call fails in a new way, so something has moved.
            setbacks = [old for old in setbacks if old.outcome is not Outcome.FAILURE or call.resembles(old)]
            # Other items cannot help with a call whose very form is refused.
            if cues.error_class(body) == "schema" and any(old.outcome is Outcome.FAILURE for old in setbacks):
                return Verdict(sign, firm=0.8)
        likeness = max((call.likeness(old) for old in setbacks), default=Likeness.UNRELATED)
        if call.is_question and call.outcome is not Outcome.FAILURE:
            likeness = self._judge_question(call, text.leaves(arguments), likeness, bool(setbacks), now)
        if call.outcome is Outcome.BLANK:
            # Most blank results come from actions, so only a reworded question counts as having found nothing.
            return Verdict(sign, firm=0.6) if call.is_question and likeness is Likeness.REWORDED else PROGRESS
        if likeness is Likeness.REWORDED:
            return Verdict(sign, firm=1.0, wanders=True)
        is_next_item = likeness is Likeness.TEMPLATE or (
            not call.is_question and all(old.tool == call.tool for old in setbacks)
        )
        moves_on = likeness is Likeness.UNRELATED or not call.is_question
        return Verdict(sign, soft=1.0, moves_on=moves_on, wanders=not is_next_item)

    def _judge_question(self, call: Call, question: str, likeness: Likeness, goes_on: bool, now: Moment) -> Likeness:
        """A question may be like no single one before it, and still only reshuffle their words or their sense."""
        terms = {term for argument in call.arguments.values() for term in argument.terms}
        known = set(self.missed_terms) if goes_on else set()
        self.missed_terms = [*(self.missed_terms if goes_on else []), *sorted(terms - known)][-MISSED_TERMS:]
        if call.outcome is Outcome.MISS and len(terms) > 1 and terms <= known:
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


def _telling_words(body: str, quoted: str) -> list[bytes]:
    """A result's words without search scores, which always differ. An error also loses what it quotes, and numbers."""
    words = text.words(_DECIMAL.sub("", body) if "0." in body else body)
    if not quoted or MARKER.search(body):
        return words
    left_out = set(text.words(quoted))
    return [word for word in words if word not in left_out and not word[:1].isdigit()]
