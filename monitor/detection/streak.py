"""The steps since a trace last made progress, and how much waste they add up to."""

import msgspec

from monitor.detection.findings import Level
from monitor.detection.settings import Settings
from monitor.detection.verdicts import CALL_SIGNS, Sign, Verdict
from monitor.events import Event

EVIDENCE = 50
FIRST_EVIDENCE = 10
FAIR_TRIES = 3


class Step(msgspec.Struct, array_like=True):
    position: int
    agent: str
    tool: str | None
    to: str | None
    hops: list[int]
    verdict: Verdict


class Streak(msgspec.Struct, array_like=True):
    onset: int
    evidence: list[int] = []
    counts: dict[Sign, int] = {}  # Of wasted steps.
    firm: float = 0.0
    soft: float = 0.0
    level: Level | None = None  # Never falls.
    tokens: int = 0
    usd: float | None = None

    def add(self, step: Step, settings: Settings) -> None:
        verdict = step.verdict
        if verdict.moves_on:
            self.firm /= 2
        if not verdict.is_waste:
            return
        self.firm += verdict.firm
        self.soft += verdict.soft
        self.counts[verdict.sign] = self.counts.get(verdict.sign, 0) + 1
        if not self.evidence and verdict.original is not None:
            self.evidence.append(verdict.original)
        self.evidence.append(step.position)
        if len(self.evidence) > EVIDENCE:
            del self.evidence[FIRST_EVIDENCE]
        if self._is_proven(settings):
            self.level = "looping"
        elif verdict.is_glaring or self.firm + self.soft >= settings.suspect_at:
            self.level = self.level or "suspect"

    def charge(self, event: Event) -> None:
        self.tokens += (event.input_tokens or 0) + (event.output_tokens or 0)
        if event.cost_usd is not None:
            self.usd = (self.usd or 0.0) + event.cost_usd

    def _is_proven(self, settings: Settings) -> bool:
        if self.firm + min(self.soft, settings.looping_at / 2) < settings.looping_at:
            return False
        # A few tries before a hit are normal, however dull the talk between them.
        tries = sum(self.counts.get(sign, 0) for sign in CALL_SIGNS)
        missed = Sign.FAILED in self.counts or Sign.EMPTY in self.counts
        return not missed or tries > FAIR_TRIES or self.firm >= settings.looping_at
