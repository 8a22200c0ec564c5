"""One trace's detector: fed event by event, and able to stop and resume at any of them."""

import struct
from typing import Self

import msgspec

from monitor.detection import text
from monitor.detection.findings import Finding, Level
from monitor.detection.graph import MAX_NODES, Graph, Walk, agent_name, tool_name
from monitor.detection.kinds import name_loop
from monitor.detection.meaning import Embed
from monitor.detection.memory import Phrases
from monitor.detection.moment import Moment
from monitor.detection.pace import Pace
from monitor.detection.progress import Progress
from monitor.detection.settings import Settings
from monitor.detection.streak import Step, Streak
from monitor.detection.verdicts import NARRATION, Sign, Verdict
from monitor.detection.wording import explain
from monitor.events import STEP_KINDS, Event

VERSION = b"\x08"  # Raise it whenever the shape or the meaning of the state changes.
TRAIL = 40
DISMISSED = 32
_DEFAULTS = Settings()


class _State(msgspec.Struct, array_like=True):
    position: int = 0
    progress_at: int = -1
    framework: str | None = None
    pace: Pace = msgspec.field(default_factory=Pace)
    phrases: tuple[bytes, bytes] = (b"", b"")
    progress: Progress = msgspec.field(default_factory=Progress)
    walk: Walk = msgspec.field(default_factory=Walk)
    trail: list[Step] = []  # The latest steps.
    streak: Streak | None = None
    open: Finding | None = None
    open_changed: bool = False
    closed: list[Finding] = []  # Not yet taken.
    dismissed: list[int] = []  # Patterns that were suspect and then recovered.


class _Start(msgspec.Struct, array_like=True):
    position: int = 0


_DECODER = msgspec.msgpack.Decoder(_State)
_START_DECODER = msgspec.msgpack.Decoder(_Start)


class Engine:
    def __init__(self, settings: Settings = _DEFAULTS, embed: Embed | None = None) -> None:
        self._embed = embed
        self._settings = settings
        self._state = _State()
        self._phrases = Phrases()
        self._hops: list[int] = []

    @classmethod
    def load(cls, state: bytes, settings: Settings = _DEFAULTS, embed: Embed | None = None) -> Self | None:
        """Resume from `dump`. None means that the trace must be replayed from its start."""
        if state[:1] != VERSION:
            return None
        engine = cls(settings, embed)
        try:
            engine._state = _DECODER.decode(state[1:])
            engine._phrases = Phrases(engine._state.phrases)
        except (msgspec.DecodeError, UnicodeDecodeError, struct.error):
            return None
        return engine

    @staticmethod
    def position_in(state: bytes) -> int:
        """Where `load` would resume, at a fraction of its cost. A damaged state may still fail to load."""
        try:
            return _START_DECODER.decode(state[1:]).position if state[:1] == VERSION else 0
        except msgspec.DecodeError:
            return 0

    def dump(self) -> bytes:
        self._state.phrases = self._phrases.packed()
        return VERSION + msgspec.msgpack.encode(self._state)

    @property
    def position(self) -> int:
        """That of the next event."""
        return self._state.position

    @property
    def open_key(self) -> int | None:
        """The key of the finding that still holds."""
        return self._state.open.key if self._state.open else None

    @property
    def route(self) -> list[int]:
        """The nodes that the event last fed went through, as indexes into the graph's."""
        return [hop // MAX_NODES for hop in self._hops[:1]] + [hop % MAX_NODES for hop in self._hops]

    def skip_to(self, position: int) -> None:
        """Pass over the positions before this one, whose events are not to be had."""
        self._state.position = max(self._state.position, position)

    def feed(self, event: Event) -> None:
        state, position = self._state, self._state.position
        state.position += 1
        hops = self._hops = state.walk.follow(event)
        state.framework = state.framework or event.framework
        state.pace.tick(event, position)
        now = Moment(position, state.progress_at, self._phrases, state.pace, self._settings, self._embed)
        verdict = state.progress.judge(event, now)
        if verdict.sign is Sign.PROGRESS:
            state.progress_at = position
        tool = tool_name(event) if event.kind == "tool" else None
        step = Step(position, agent_name(event), tool, event.to, hops, verdict)
        if event.kind in STEP_KINDS or verdict.is_waste:
            state.trail.append(step)
            del state.trail[:-TRAIL]
        if (resumed_at := self._resumed_at(event, verdict, position)) is not None:
            self._recover(resumed_at)
            return
        if state.streak is None:
            if not verdict.is_waste:
                return
            state.streak = Streak(onset=position)
        state.streak.add(step, self._settings)
        if event.kind == "llm":
            self._charge(state.streak, event)
        if verdict.is_waste and (level := state.streak.level):
            self._report(state.streak, level, position)

    def take_findings(self) -> list[Finding]:
        """Those raised or changed since the last call, as they stand now."""
        state = self._state
        taken, state.closed = state.closed, []
        if state.open and state.open_changed:
            taken.append(state.open)
        state.open_changed = False
        return taken

    def graph(self) -> Graph:
        return self._state.walk.graph()

    def _resumed_at(self, event: Event, verdict: Verdict, position: int) -> int | None:
        """Where progress resumed, if this event shows that it has."""
        streak = self._state.streak
        if streak is None:
            return position if verdict.sign is Sign.PROGRESS else None
        if event.kind == "end":
            is_done = event.status in (None, "completed") and not event.error
            return (streak.narrated_at if streak.stirred_at is None else streak.stirred_at) if is_done else None
        if verdict is NARRATION or event.kind == "tool":
            streak.narrated_at = position if verdict is NARRATION else None
        if verdict.firm:
            streak.stirred_at = None
        elif verdict.sign is Sign.PROGRESS:
            if streak.stirred_at is not None or not (verdict.is_slight and self._state.open):
                return position if streak.stirred_at is None else streak.stirred_at
            streak.stirred_at = position
        ends_storm = event.kind == "llm" and not event.error and set(streak.counts) == {Sign.REFUSED}
        return position if ends_storm else None

    def _charge(self, streak: Streak, event: Event) -> None:
        streak.charge(event)
        if finding := self._state.open:
            self._update(msgspec.structs.replace(finding, wasted_tokens=streak.tokens, wasted_usd=streak.usd))

    def _report(self, streak: Streak, level: Level, position: int) -> None:
        known = self._state.open
        # Any loop swells its context in time. One that is already proven as something else keeps its name.
        is_named = known is not None and known.level == "looping" and known.kind != "context_drift"
        loop = name_loop(
            streak,
            self._state.trail,
            self._state.walk,
            is_past_stop=self._state.progress.closing.token_at is not None,
            is_drift=streak.is_drifting and not is_named,
        )
        wording = explain(loop, streak.onset, self._state.framework)
        finding = Finding(
            key=streak.onset,
            kind=loop.kind,
            level=level,
            index=known.index if known and known.level == level else position,
            evidence=list(streak.evidence),
            recovered_at=None,
            onset=streak.onset,
            summary=wording.summary,
            cause=wording.cause,
            fix=wording.fix,
            cycle=loop.cycle,
            repeats=loop.repeats,
            error_class=loop.error_class,
            wasted_tokens=streak.tokens,
            wasted_usd=streak.usd,
        )
        # A long run that stumbles the same way on every item would otherwise raise a finding per item.
        pattern = text.name_print(loop.kind, loop.error_class, loop.tool or "")
        if known or level == "looping" or pattern not in self._state.dismissed:
            streak.pattern = streak.pattern or pattern
            self._update(finding)

    def _update(self, finding: Finding) -> None:
        if finding != self._state.open:
            self._state.open, self._state.open_changed = finding, True

    def _recover(self, position: int) -> None:
        state = self._state
        if state.open and state.streak:
            state.closed.append(msgspec.structs.replace(state.open, recovered_at=position))
            state.dismissed = [*state.dismissed[1 - DISMISSED :], state.streak.pattern]
        state.streak = state.open = None
