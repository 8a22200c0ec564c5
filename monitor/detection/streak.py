"""The steps since a trace last made progress, and how much waste they add up to."""

import msgspec

from monitor.detection.findings import Level
from monitor.detection.settings import Settings
from monitor.detection.verdicts import Sign, Verdict
from monitor.events import Event

STEPS = 48
EVIDENCE = 50
FIRST_EVIDENCE = 10


class Step(msgspec.Struct, array_like=True):
    position: int
    agent: str
    tool: str | None
    to: str | None
    hops: list[int]
    verdict: Verdict


class Streak(msgspec.Struct, array_like=True):
    onset: int
    steps: list[Step] = []  # The latest, wasted or not.
    evidence: list[int] = []
    counts: dict[Sign, int] = {}  # Of wasted steps.
    firm: float = 0.0
    soft: float = 0.0
    echoed: bool = False
    tokens: int = 0
    usd: float | None = None

    def add(self, step: Step) -> None:
        self.steps.append(step)
        del self.steps[:-STEPS]
        verdict = step.verdict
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
        # Saying word for word what was said one turn ago deserves a look at once.
        self.echoed = self.echoed or (verdict.sign is Sign.ECHO and verdict.firm > 0)

    def charge(self, event: Event) -> None:
        self.tokens += (event.input_tokens or 0) + (event.output_tokens or 0)
        if event.cost_usd is not None:
            self.usd = (self.usd or 0.0) + event.cost_usd

    def level(self, settings: Settings) -> Level | None:
        if self.firm + min(self.soft, settings.looping_at / 2) >= settings.looping_at:
            return "looping"
        if self.echoed or self.firm + self.soft >= settings.suspect_at:
            return "suspect"
        return None
