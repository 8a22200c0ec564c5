"""The one question asked of every event: what did it bring?"""

import msgspec

from monitor.detection import results
from monitor.detection.calls import Calls
from monitor.detection.memory import Phrases
from monitor.detection.pace import Pace
from monitor.detection.settings import Settings
from monitor.detection.talk import Talk
from monitor.detection.verdicts import NEUTRAL, PROGRESS, Sign, Verdict
from monitor.events import Event

NARRATION = 3  # Messages this soon after a tool call are taken to be about it.


class Progress(msgspec.Struct, array_like=True):
    calls: Calls = msgspec.field(default_factory=Calls)
    talk: Talk = msgspec.field(default_factory=Talk)
    pace: Pace = msgspec.field(default_factory=Pace)
    progress_at: int = 0
    batch: str | None = None  # The parallel batch that has already had its say.
    last_call: Sign = Sign.PROGRESS
    messages_since_call: int = NARRATION
    refusals: int = 0  # Model calls failed in a row.
    refused_model: str | None = None

    def judge(self, event: Event, position: int, phrases: Phrases, settings: Settings) -> Verdict:
        self.pace.tick(event, position, settings)
        if event.kind == "tool":
            verdict = self._judge_call(event, position, phrases)
        elif event.kind in ("message", "handoff"):
            verdict = self._judge_talk(event, position, phrases)
        elif event.kind == "llm":
            verdict = self._judge_model_call(event, position)
        else:
            verdict = NEUTRAL
        if verdict.sign is Sign.PROGRESS:
            self.progress_at = position
        return verdict

    def _judge_call(self, event: Event, position: int, phrases: Phrases) -> Verdict:
        verdict = self.calls.judge(event, position, self.progress_at, phrases, self.pace)
        self.messages_since_call = 0
        # Calls made together are one decision: none of them could learn from another's result.
        if verdict.is_waste and event.batch is not None and event.batch == self.batch:
            return NEUTRAL
        self.batch = event.batch
        self.last_call = verdict.sign
        return verdict

    def _judge_talk(self, event: Event, position: int, phrases: Phrases) -> Verdict:
        verdict = self.talk.judge(event, position, self.progress_at, phrases, self.pace)
        if event.role == "human":
            self.last_call = Sign.PROGRESS
            return PROGRESS
        self.messages_since_call += 1
        narrates = self.messages_since_call <= NARRATION
        if verdict.sign is Sign.NEWS:
            return NEUTRAL if narrates and self.last_call is not Sign.PROGRESS else PROGRESS
        if not narrates or verdict.sign is Sign.CHANT:
            return verdict
        # Where tools do the work their results decide, and stock phrases between them weigh little.
        if self.last_call in (Sign.PROGRESS, Sign.WAITING) or not verdict.is_waste:
            return NEUTRAL
        return Verdict(verdict.sign, soft=0.5, original=verdict.original)

    def _judge_model_call(self, event: Event, position: int) -> Verdict:
        if not event.error:
            self.refusals = 0
            return NEUTRAL
        self.pace.attempt(event.ts)
        if event.batch is not None and event.batch == self.batch:
            return NEUTRAL
        self.batch = event.batch
        self.refusals = self.refusals + 1 if event.model == self.refused_model else 1
        self.refused_model = event.model
        error_class = results.error_class(event.error)
        if self.refusals == 1 or self.pace.paused_at == position or self.pace.is_backing_off():
            return Verdict(Sign.REFUSED, soft=0.25, error_class=error_class, moves_on=self.refusals > 1)
        return Verdict(Sign.REFUSED, firm=0.5, error_class=error_class)
