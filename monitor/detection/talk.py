"""Did a message or a handoff say anything new?"""

import re

import msgspec

from monitor.detection import text
from monitor.detection.graph import agent_name
from monitor.detection.meaning import Meanings
from monitor.detection.memory import Sightings
from monitor.detection.moment import Moment
from monitor.detection.text import Likeness
from monitor.detection.verdicts import NEUTRAL, NEWS, NEXT_ITEM, Sign, Verdict
from monitor.events import Event

RECENT = 16
STOCK_WORDS = 4
MERE_TALK = 2  # Messages with no work between them, after which the embedding stage looks at each.
# Talk that stays on one topic often reaches the lower cosine for a turn or two. Only stuck talk stays there.
LIKE_MEANING, CLOSE_MEANING = 0.57, 0.8
FAIR_LIKENESSES = 2
CHANT_TIMES = 20
CHANT_TAIL = 400  # Words. A chant runs on to the end of its message.
_NUDGE = re.compile(
    r"(?:ok\W+)?(?:please )?(?:continue|proceed|go on|go ahead|keep going|next|请?继续)(?:,? please)?\W*", re.I
)
_CHAIN = 1  # In place of a route, for words passed on from agent to agent.
_PERSON = 0  # In place of a route: giving a person's own words back is news on none.


class Talk(msgspec.Struct, array_like=True):
    recent: list[tuple[int, list[int]]] = []  # The route and terms of the latest short messages.
    last_route: tuple[str, str | None] | None = None
    last_said: int = 0
    sightings: Sightings = msgspec.field(default_factory=Sightings)
    turns: list[int] = []  # The positions of the last two messages since a person spoke.
    signs: list[Sign] = []  # And what they brought.
    fresh_at: int = -1  # The latest message that was neither a repeat nor a rewording.
    since_work: int = 0  # Messages since a call made progress or a person spoke.
    likenesses: int = 0  # Messages in a row that were like an earlier one in meaning.
    meanings: Meanings = msgspec.field(default_factory=Meanings)

    def note_work(self) -> None:
        self.since_work = self.likenesses = 0
        self.meanings.recent = []

    def judge(self, event: Event, route: int, passage: text.Passage, now: Moment) -> Verdict:
        content, position, pace = passage.text, now.position, now.pace
        self.since_work += 1
        # Many agents may rightly say, or be told, the same thing. Only words passed along a chain outlive their route.
        said = text.fingerprint(content)
        original = self.sightings.note(said ^ route, position)
        is_relayed = self._relays(event)
        if content and is_relayed and (relayed := self.sightings.note(said, position)) is not None:
            original = relayed
        is_given_back = said == self.last_said and not is_relayed and self.last_route != (agent_name(event), event.to)
        is_beat = pace.beat_at == position and said == self.last_said and not is_given_back
        self.last_said = said
        self.last_route = (agent_name(event), event.to)
        terms = passage.terms
        if original is None:
            is_new = passage.is_partial or pace.rested_at == position
            earlier = [old for old_route, old in self.recent if is_relayed or old_route in (route, _PERSON)]
            verdict = self._judge_first(passage, earlier, now, is_new) if content else NEUTRAL
            if not is_new and event.role != "human":
                verdict = self._judge_meaning(content, _CHAIN if is_relayed else route, terms, earlier, now, verdict)
        elif is_beat or pace.rested_at > original:
            verdict = Verdict(Sign.WAITING, original=original, moves_on=True)
        else:
            verdict = self._judge_repeat(event, original, now.progress_at, len(passage.words))

        if verdict.is_waste and content and (is_given_back or _NUDGE.fullmatch(content)):
            verdict = msgspec.structs.replace(verdict, sign=Sign.STOCK)
        if original is None and content and not verdict.is_waste:
            self.fresh_at = position
        is_person = event.role == "human"
        if is_person:
            self.note_work()
        if terms:
            self.recent = [*self.recent[1 - RECENT :], (_PERSON if is_person else route, terms)]
        self.turns = [] if is_person else [*self.turns[-1:], position]
        self.signs = [] if is_person else [*self.signs[-1:], verdict.sign]
        return verdict

    def _relays(self, event: Event) -> bool:
        """Whether the agent just addressed turns to a third."""
        if self.last_route is None or not event.to:
            return False
        speaker, addressee = self.last_route
        return agent_name(event) == addressee and event.to != speaker

    def _judge_repeat(self, event: Event, original: int, progress_at: int, length: int) -> Verdict:
        said = bool(event.content and event.content.strip())
        sign = Sign.ECHO if said or event.kind == "handoff" else Sign.BLANK
        is_glaring = said and original in self.turns
        # A word or two, such as a vote, may rightly be the answer to each new thing that is said.
        if original >= progress_at and (not said or length > STOCK_WORDS or original >= self.fresh_at):
            return Verdict(sign, firm=1.0, original=original, is_glaring=is_glaring)
        soft = 1.0 if length > STOCK_WORDS else 0.5
        return Verdict(sign, soft=soft, original=original, is_glaring=is_glaring)

    def _judge_first(self, passage: text.Passage, earlier: list[list[int]], now: Moment, is_new: bool) -> Verdict:
        """A message not seen word for word before. `is_new` rules out that it restates another."""
        novelty = now.phrases.learn(passage.sample)
        if times := _chants(passage):
            return Verdict(Sign.CHANT, firm=times / 5, times=times)
        if is_new:
            return NEWS
        if len(passage.words) <= text.SHORT_WORDS:
            return self._judge_short(passage.terms, earlier)
        if novelty < 0.1:
            return Verdict(Sign.RESTATED, soft=0.7)
        return NEUTRAL if novelty < 0.25 else NEWS

    def _judge_short(self, terms: list[int], earlier: list[list[int]]) -> Verdict:
        distinct = set(terms)
        fresh = distinct.difference(*earlier)
        if text.has_number(fresh):
            return NEWS
        if len(distinct) <= STOCK_WORDS:
            # Another way to say "OK" does not end a run of echoes.
            return NEUTRAL if self.signs == [Sign.ECHO, Sign.ECHO] or not fresh else NEWS
        novelty = len(fresh) / len(distinct)
        answers_blank = self.signs[-1:] == [Sign.BLANK]  # Then there was nothing to answer, and more must be new.
        if novelty > (0.7 if answers_blank else 0.5):
            return NEWS
        fills_a_form = len(fresh) <= STOCK_WORDS or not answers_blank
        if fills_a_form and any(text.likeness(old, terms) is Likeness.TEMPLATE for old in earlier):
            return NEXT_ITEM if fresh else Verdict(Sign.RESTATED, firm=0.3, soft=0.3)
        return NEUTRAL if novelty > 0.3 else Verdict(Sign.RESTATED, firm=0.7)

    def _judge_meaning(
        self, content: str, topic: int, terms: list[int], earlier: list[list[int]], now: Moment, verdict: Verdict
    ) -> Verdict:
        """Overrule new words that say nothing new. To the model, other numbers and other items mean the same."""
        if now.embed is None or self.since_work < MERE_TALK or len(terms) <= STOCK_WORDS:
            return verdict
        if text.has_number(set(terms).difference(*earlier)):
            self.likenesses = 0
            return verdict
        is_stuck = self.likenesses > FAIR_LIKENESSES
        if not is_stuck and _keeps_a_frame(terms, earlier):
            return verdict
        cosine = self.meanings.nearest(topic, content, now.embed)
        self.likenesses = self.likenesses + 1 if cosine >= LIKE_MEANING else 0
        if self.likenesses > FAIR_LIKENESSES:
            return Verdict(Sign.RESTATED, firm=1.0 if cosine >= CLOSE_MEANING else 0.7)
        return Verdict(Sign.RESTATED, soft=0.5) if cosine >= CLOSE_MEANING and not verdict.is_waste else verdict


def _keeps_a_frame(terms: list[int], earlier: list[list[int]]) -> bool:
    """A form is like most of the messages before it. Rewordings are like each other only here and there."""
    alike = sum(text.likeness(old, terms) is Likeness.TEMPLATE for old in earlier)
    return alike > 0 and alike >= min(len(earlier), max(2, len(earlier) // 2))


def _chants(passage: text.Passage) -> int:
    """How often the end of a message says the same words, or 0 if that is no chant."""
    tail = passage.words[-CHANT_TAIL:]
    times = passage.times
    if times < CHANT_TIMES and len(passage.words) > CHANT_TAIL and len(set(tail[-60:])) <= CHANT_TIMES:
        times = text.sample(tail)[1]
    if times < CHANT_TIMES:
        return 0
    is_data = any(passage.text.count(mark) >= times for mark in ("|", "\t", '",', "{")) or passage.text[:1] == "["
    is_data |= 5 * sum(map(bytes.isdigit, tail)) >= len(tail)
    return 0 if is_data or (len(set(tail)) <= STOCK_WORDS and times < 3 * CHANT_TIMES) else times
