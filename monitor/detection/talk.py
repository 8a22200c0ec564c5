"""Did a message or a handoff say anything new?"""

import msgspec

from monitor.detection import text
from monitor.detection.graph import agent_name
from monitor.detection.memory import Phrases, Sightings
from monitor.detection.pace import Pace
from monitor.detection.text import Likeness
from monitor.detection.verdicts import NEUTRAL, NEWS, Sign, Verdict
from monitor.events import Event

RECENT = 12
STOCK_WORDS = 4
SHORT_WORDS = 40
CHANT_TIMES = 20
CHANT_WORDS = 5  # Fewer different words than this is data, such as a grid of zeros.
_PERSON = 0  # In place of a route: giving a person's own words back is news on none.


class Talk(msgspec.Struct, array_like=True):
    recent: list[tuple[int, list[int]]] = []  # The route and terms of the latest short messages.
    last_route: tuple[str, str | None] | None = None
    sightings: Sightings = msgspec.field(default_factory=Sightings)
    turns: list[int] = []  # The positions of the last two messages since a person spoke.
    signs: list[Sign] = []  # And what they brought.

    def judge(self, event: Event, position: int, progress_at: int, phrases: Phrases, pace: Pace) -> Verdict:
        content = (event.content or "").strip()
        # Many agents may rightly say, or be told, the same thing. Only words passed along a chain outlive their route.
        route = text.fingerprint(agent_name(event), event.to or "")
        said = text.fingerprint(content)
        original = self.sightings.note(said ^ route, position)
        is_relayed = self._relays(event)
        if content and is_relayed and (relayed := self.sightings.note(said, position)) is not None:
            original = relayed
        self.last_route = (agent_name(event), event.to)
        words = text.words(content)
        terms = text.terms(words) if len(words) <= SHORT_WORDS else []
        if original is None:
            is_new = text.is_partial(content) or pace.rested_at == position
            earlier = [old for old_route, old in self.recent if is_relayed or old_route in (route, _PERSON)]
            verdict = self._judge_first(words, terms, earlier, phrases, is_new) if content else NEUTRAL
        elif pace.rested_at > original:
            verdict = Verdict(Sign.WAITING, original=original, moves_on=True)
        else:
            verdict = self._judge_repeat(event, original, progress_at, len(words))

        is_person = event.role == "human"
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
        if original >= progress_at:
            return Verdict(sign, firm=1.0, original=original, is_glaring=is_glaring)
        soft = 1.0 if length > STOCK_WORDS else 0.5
        return Verdict(sign, soft=soft, original=original, is_glaring=is_glaring)

    def _judge_first(
        self, words: list[bytes], terms: list[int], earlier: list[list[int]], phrases: Phrases, is_new: bool
    ) -> Verdict:
        """A message not seen word for word before. `is_new` rules out that it restates another."""
        trigrams = text.trigrams(words)
        novelty = phrases.learn(text.sample(trigrams))
        times = len(words) // len(trigrams)
        if times >= CHANT_TIMES and len({word for word in words if not word.isdigit()}) >= CHANT_WORDS:
            return Verdict(Sign.CHANT, firm=times / 5, times=times)
        if is_new:
            return NEWS
        if len(words) <= SHORT_WORDS:
            return self._judge_short(terms, earlier)
        if novelty < 0.1:
            return Verdict(Sign.RESTATED, soft=0.7)
        return NEUTRAL if novelty < 0.25 else NEWS

    def _judge_short(self, terms: list[int], earlier: list[list[int]]) -> Verdict:
        """Rewording breaks every trigram of a short message, so it is judged by its words."""
        distinct = set(terms)
        fresh = distinct.difference(*earlier)
        if any(term & 1 for term in fresh):
            return NEWS
        if len(distinct) <= STOCK_WORDS:
            # Another way to say "OK" does not end a run of echoes.
            return NEUTRAL if self.signs == [Sign.ECHO, Sign.ECHO] else NEWS
        novelty = len(fresh) / len(distinct)
        answers_blank = self.signs[-1:] == [Sign.BLANK]  # Then there was nothing to answer, and more must be new.
        if novelty > (0.7 if answers_blank else 0.5):
            return NEWS
        fills_a_form = len(fresh) <= STOCK_WORDS or not answers_blank
        if fills_a_form and any(text.likeness(old, terms) is Likeness.TEMPLATE for old in earlier):
            return NEWS if fresh else Verdict(Sign.RESTATED, soft=0.5)
        return NEUTRAL if novelty > 0.3 else Verdict(Sign.RESTATED, firm=0.7)
