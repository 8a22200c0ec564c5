"""The one question asked of every event: what did it bring?

`calls` and `talk` judge a step by itself. `attempts`, `rounds`, `drafts`, `asks` and `closing` look for ruts,
in which steps that seem new are part of going round, and they overrule that first verdict.
"""

import msgspec

from monitor.detection import cues, steady, text
from monitor.detection.asks import Asks
from monitor.detection.attempts import Attempts
from monitor.detection.calls import Calls
from monitor.detection.closing import Closing
from monitor.detection.drafts import Drafts
from monitor.detection.graph import agent_name
from monitor.detection.memory import remember
from monitor.detection.moment import Moment
from monitor.detection.rounds import Rounds
from monitor.detection.talk import Talk
from monitor.detection.verdicts import NARRATION, NEUTRAL, PROGRESS, Sign, Verdict
from monitor.events import Event

CALLERS = 32
SLIGHT_WORDS = 12
NARRATING = 3  # Messages this soon after a tool call are taken to be about it.


class Progress(msgspec.Struct, array_like=True):
    calls: Calls = msgspec.field(default_factory=Calls)
    talk: Talk = msgspec.field(default_factory=Talk)
    attempts: Attempts = msgspec.field(default_factory=Attempts)
    rounds: Rounds = msgspec.field(default_factory=Rounds)
    drafts: Drafts = msgspec.field(default_factory=Drafts)
    asks: Asks = msgspec.field(default_factory=Asks)
    closing: Closing = msgspec.field(default_factory=Closing)
    batch: str | None = None  # The parallel batch that has already had its say.
    last_call: Sign = Sign.PROGRESS
    messages_since_call: int = NARRATING
    refusals: dict[int, int] = {}  # Model calls failed since the last that worked, by agent and model.

    def judge(self, event: Event, now: Moment) -> Verdict:
        if event.kind == "tool":
            return self._judge_call(event, now)
        if event.kind in ("message", "handoff"):
            return self._judge_talk(event, now)
        return self._judge_model_call(event, now) if event.kind == "llm" else NEUTRAL

    def _judge_call(self, event: Event, now: Moment) -> Verdict:
        call, written, verdict = self.calls.judge(event, now)
        verdict = self.rounds.review(call, self.attempts.review(call, verdict))
        subject = call.destination if written else None
        verdict = self.drafts.review(subject, written, now.position, verdict.sign is Sign.REPEAT) or verdict
        self.messages_since_call = 0
        if verdict.sign is Sign.PROGRESS:
            self.drafts.forget_all_but(subject)
            self.asks, self.closing = Asks(), Closing()
            self.talk.note_work()
        # Calls made together are one decision: none of them could learn from another's result.
        if verdict.is_waste and event.batch is not None and event.batch == self.batch:
            return NEUTRAL
        self.batch = event.batch
        self.last_call = verdict.sign
        return verdict

    def _judge_talk(self, event: Event, now: Moment) -> Verdict:
        route = text.name_print(agent_name(event), event.to or "")
        said = text.Passage(steady.steady_message(event.content or ""))
        verdict = self.talk.judge(event, route, said, now)
        if event.role == "human":
            self.attempts, self.rounds = Attempts(), Rounds()
            self.drafts, self.asks, self.closing = Drafts(), Asks(), Closing()
            self.last_call = Sign.PROGRESS
            return PROGRESS
        self.messages_since_call += 1
        narrates = self.messages_since_call <= NARRATING
        if verdict.sign is not Sign.CHANT:
            verdict = self._review_talk(event, route, said, now, verdict)
        if verdict.sign is Sign.NEWS:
            in_a_rut = self.asks.holds_for or self.drafts.holds_for
            if in_a_rut or cues.SETBACK.found_in(said.text[:200].lower()):
                return NEUTRAL
            if narrates and self.last_call is not Sign.PROGRESS and not event.final:
                return NARRATION
            is_slight = len(said.words) <= SLIGHT_WORDS and not narrates and not text.has_number(said.terms)
            return Verdict(Sign.PROGRESS, is_slight=is_slight)
        if not narrates or verdict.sign in (Sign.CHANT, Sign.PAST_STOP):
            return verdict
        # Where tools do the work their results decide, and stock phrases between them weigh little.
        if self.last_call in (Sign.PROGRESS, Sign.WAITING) or not verdict.is_waste:
            return NEUTRAL
        return Verdict(verdict.sign, soft=0.5, original=verdict.original)

    def _review_talk(self, event: Event, route: int, said: text.Passage, now: Moment, verdict: Verdict) -> Verdict:
        if now.pace.rested_at == now.position:
            self.drafts, self.asks, self.closing = Drafts(), Asks(), Closing()
        verdict = self.asks.review(route, len(said.words), verdict)
        verdict = self.drafts.review(route, said, now.position, verdict.original is not None) or verdict
        return self.closing.review(
            event, route, len(said.words), now.position, verdict, follows_call=self.messages_since_call == 1
        )

    def _judge_model_call(self, event: Event, now: Moment) -> Verdict:
        if not event.error:
            self.refusals = {}
            return NEUTRAL
        now.pace.attempt(event.ts)
        if event.batch is not None and event.batch == self.batch:
            return NEUTRAL
        self.batch = event.batch
        caller = text.name_print(agent_name(event), event.model or "")
        refusals = self.refusals.get(caller, 0) + 1
        remember(self.refusals, caller, refusals, CALLERS)
        error_class = cues.error_class(event.error)
        if refusals == 1 or now.pace.paused_at == now.position or now.pace.backoff:
            return Verdict(Sign.REFUSED, soft=0.25, error_class=error_class, moves_on=refusals > 1)
        return Verdict(Sign.REFUSED, firm=0.5, error_class=error_class)
