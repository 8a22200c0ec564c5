"""The steps since a trace last made progress, and how much waste they add up to."""

import msgspec

from monitor.detection.findings import Level
from monitor.detection.settings import Settings
from monitor.detection.verdicts import CALL_SIGNS, Sign, Verdict
from monitor.events import Event

EVIDENCE = 50
FIRST_EVIDENCE = 10
FAIR_WANDERINGS = 3
FULL_WINDOW = 0.7
SWOLLEN_TOKENS = 10_000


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
    pattern: int = 0  # Of its finding, as first raised.
    stirred_at: int | None = None  # Slight progress, with no firm waste since.
    narrated_at: int | None = None  # New talk after the last call. If the run then completes, that was its answer.
    wanderings: int = 0
    first_context: int = 0  # The input tokens of its first model call, and of its latest.
    context: int = 0
    window: int | None = None

    @property
    def is_drifting(self) -> bool:
        """Whether ever different calls bring nothing, while the context swells or fills the model's window."""
        is_full = self.window is not None and self.context >= FULL_WINDOW * self.window
        growth = self.context - self.first_context
        is_swollen = growth >= max(self.first_context / 2, SWOLLEN_TOKENS)
        return self.wanderings > FAIR_WANDERINGS and ((is_full and growth > 0) or is_swollen)

    def add(self, step: Step, settings: Settings) -> None:
        verdict = step.verdict
        if verdict.moves_on:
            self.firm /= 2
        if not verdict.is_waste:
            return
        self.wanderings += verdict.wanders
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
        elif verdict.is_glaring or self.is_drifting or self.firm + self.soft >= settings.suspect_at:
            self.level = self.level or "suspect"

    def count(self, signs: tuple[Sign, ...]) -> int:
        return sum(self.counts.get(sign, 0) for sign in signs)

    def charge(self, event: Event) -> None:
        self.tokens += (event.input_tokens or 0) + (event.output_tokens or 0)
        if event.input_tokens:
            self.context, self.window = event.input_tokens, event.context_window or None
            self.first_context = self.first_context or self.context
        if event.cost_usd is not None:
            self.usd = (self.usd or 0.0) + event.cost_usd

    def _is_proven(self, settings: Settings) -> bool:
        if self.is_drifting and self.wanderings >= 2 * settings.looping_at:
            return True
        if self.firm + min(self.soft, settings.looping_at / 2) < settings.looping_at:
            return False
        # A few tries before a hit are normal, however dull the talk between them.
        tries = self.count(CALL_SIGNS)
        missed = Sign.FAILED in self.counts or Sign.EMPTY in self.counts
        return not missed or tries >= settings.looping_at or self.firm >= settings.looping_at
