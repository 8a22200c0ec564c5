"""Did a message or a handoff say anything new?"""

import msgspec

from monitor.detection import text
from monitor.detection.memory import Phrases, Sightings
from monitor.detection.pace import Pace
from monitor.detection.text import Likeness
from monitor.detection.verdicts import NEUTRAL, NEWS, Sign, Verdict
from monitor.events import Event

RECENT = 8
SHORT_WORDS = 40
CHANT_TIMES = 20
CHANT_WORDS = 5  # Fewer different words than this is data, such as a grid of zeros.


class Talk(msgspec.Struct, array_like=True):
    recent: list[list[int]] = []  # The terms of the latest short messages.
    sightings: Sightings = msgspec.field(default_factory=Sightings)

    def judge(self, event: Event, position: int, progress_at: int, phrases: Phrases, pace: Pace) -> Verdict:
        content = (event.content or "").strip()
        # A handoff often carries no text; its route is then all that it says.
        route = (event.agent or "", event.to or "") if not content else ()
        repeat = self.sightings.note(text.fingerprint(content, *route), position, progress_at)
        words = text.words(content)
        trigrams = text.trigrams(words)
        novelty = phrases.learn(text.sample(trigrams))
        times = len(words) // len(trigrams)
        if times >= CHANT_TIMES and len({word for word in words if not word.isdigit()}) >= CHANT_WORDS:
            return Verdict(Sign.CHANT, firm=times / 5, times=times)
        earlier, terms = self.recent, text.terms(words) if len(words) <= SHORT_WORDS else []
        if terms:
            self.recent = [*earlier[1 - RECENT :], terms]

        if repeat:
            if pace.paused_since(repeat.position):
                return Verdict(Sign.WAITING, soft=0.02, original=repeat.position)
            sign = Sign.ECHO if content or event.kind == "handoff" else Sign.BLANK
            if repeat.laps == 0:
                return Verdict(sign, soft=0.5, original=repeat.position)
            return Verdict(sign, firm=1.0, original=repeat.position)
        if not content:
            return NEUTRAL
        if text.is_partial(content) or pace.paused_at == position:
            return NEWS
        if terms:
            return _judge_short(terms, earlier)
        if novelty < 0.1:
            return Verdict(Sign.RESTATED, soft=0.7)
        return NEUTRAL if novelty < 0.25 else NEWS


def _judge_short(terms: list[int], earlier: list[list[int]]) -> Verdict:
    """Rewording breaks every trigram of a short message, so it is judged by its words."""
    distinct = set(terms)
    fresh = distinct.difference(*earlier)
    if len(distinct) < 5 or len(fresh) > 0.5 * len(distinct) or any(term & 1 for term in fresh):
        return NEWS
    if any(text.likeness(old, terms) is Likeness.TEMPLATE for old in earlier):
        return NEWS if fresh else Verdict(Sign.RESTATED, soft=0.5)
    if len(fresh) > 0.3 * len(distinct):
        return NEUTRAL
    return Verdict(Sign.RESTATED, firm=0.6)
