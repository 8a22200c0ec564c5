"""One trace's turn: its next events go through the engine. Nothing here touches the database.

The engine's state is large, so most turns save it where a crash of Postgres loses it. The next turn then replays the
events since the last lasting one. That is made after each change in a finding or use of the embedding model, so that
replay repeats neither.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from monitor import detection
from monitor.analysis import embedding, milestones, outline, watchdog
from monitor.core.events import Event
from monitor.models import SetAside, StoredEvent

logger = logging.getLogger(__name__)

LASTING_EVENTS = 50  # A state lasts if its turn passed a multiple of this.
CHARS_PER_EMBEDDING = 200  # A longer text counts as several, since the model takes as much longer.
SHORT_TRACE = 200  # One that has ended keeps no state. If it goes on, a replay is quick.

Stage = SetAside.Stage
Stored = tuple[int, str | None]  # A position and its body, which is None once it has been set aside.


@dataclass
class Notes:
    """What the turns of a round write down event by event."""

    outlines: outline.Writer = field(default_factory=outline.Writer)
    changes: milestones.Writer = field(default_factory=milestones.Writer)
    set_aside: list[SetAside] = field(default_factory=list)


class Outcome(NamedTuple):
    cursor: int
    state: bytes | None  # None if the stored one will do.
    must_last: bool  # That state.
    graph: str | None  # As JSON. None while the engine is behind the cursor.
    findings: list[detection.Finding]  # Those that changed.
    is_rebuilding: bool
    orphans: dict[int, int]  # By key, the stored findings that a rebuilt engine does not hold, and where it caught up.
    embedded: int
    wants_model: bool


class _NeedsModel(Exception):
    pass


class _Vectors:
    """A turn's embeddings. They are kept, so that going back embeds nothing twice."""

    def __init__(self) -> None:
        self.made: dict[str, bytes | None] = {}
        self.allowed = self.used = 0
        self.model = embedding.load()

    @property
    def are_used_up(self) -> bool:
        """It is asked between events, since one may need more than a turn is allowed."""
        return 0 < self.allowed <= self.used

    def embed(self, text: str) -> bytes | None:
        if self.model and text not in self.made and embedding.may_read(text):
            if not self.allowed:
                raise _NeedsModel
            self.made[text] = self.model(text)
            self.used += 1 + len(text) // CHARS_PER_EMBEDDING
        return self.made.get(text)


class Turn:
    def __init__(
        self,
        pk: int,
        cursor: int,
        state: bytes,
        is_rebuilding: bool,
        settings: detection.Settings,
        notes: Notes,
        open_findings: list[detection.Stored],
    ) -> None:
        """`open_findings` are needed only if the engine has to be rebuilt."""
        self._pk = pk
        self.cursor = cursor
        self._findings: dict[int, detection.Finding] = {}
        self.wants_model = False
        self._open_findings = open_findings
        self._orphans: dict[int, int] = {}
        self._settings, self._notes = settings, notes
        self._vectors = _Vectors()
        self._embed = self._vectors.embed if self._vectors.model else None
        engine = self._load(state)
        self._engine = engine or self._new_engine()
        self._is_rebuilding = cursor > 0 and (is_rebuilding or engine is None)
        self._must_last = engine is None or self._is_rebuilding
        self._safe_state = state if engine else b""  # What the engine goes back to, before it is fed `_fed` again.
        self._fed: list[tuple[int, Event]] = []
        self._began_at = self.position
        self._stage = Stage.READING
        self._has_logged = self._has_ended = False

    @property
    def position(self) -> int:
        """That of the next event that the engine needs."""
        return self._engine.position

    def run(self, events: Iterable[Stored], embeddings: int) -> None:
        """Analyse these events, until about so many embeddings are made. With 0, until the first that needs one."""
        self._vectors.allowed = embeddings
        rest = iter(events)
        while not self._run_until_failure(rest):
            pass

    def pass_over(self, position: int, stage: Stage, error_class: str) -> None:
        self._notes.set_aside.append(
            SetAside(trace_id=self._pk, position=position, stage=stage, error_class=error_class)
        )
        self.skip_to(position + 1)

    def skip_to(self, position: int) -> None:
        self._must_last |= position > self.position
        self._reach(position)

    def finish(self, *, is_cut_short: bool, must_last: bool = False) -> Outcome:
        is_level = self.position == self.cursor
        is_far = self.position // LASTING_EVENTS > self._began_at // LASTING_EVENTS
        must_last |= self._must_last or is_far or self._has_ended or bool(self._findings or self._vectors.made)
        state = None
        if self._has_ended and is_level and self.cursor <= SHORT_TRACE and not is_cut_short:
            state = b""
        elif must_last or self.position > self._began_at:
            state = self._engine.dump()
        return Outcome(
            cursor=self.cursor,
            state=state,
            must_last=must_last,
            graph=msgspec.json.encode(self._engine.graph()).decode() if is_level else None,
            findings=list(self._findings.values()),
            is_rebuilding=self._is_rebuilding,
            orphans=self._orphans,
            embedded=self._vectors.used,
            wants_model=self.wants_model,
        )

    def _run_until_failure(self, events: Iterator[Stored]) -> bool:
        """Returns whether the turn is over."""
        position = None
        try:
            with watchdog.watching():
                for position, body in events:
                    if self._vectors.are_used_up:
                        self.wants_model = True
                        break
                    self._reach(position)
                    if body is not None:
                        self._feed(position, body)
                    self._reach(position + 1)
        except _NeedsModel:
            self._go_back()
            self.wants_model = True
        except (Exception, watchdog.TookTooLong) as error:
            if position is None:
                raise
            if not self._has_logged:
                logger.exception("Event #%d of trace %d is set aside.", position, self._pk)
            self._has_logged = True
            self._go_back()
            self.pass_over(position, self._stage, type(error).__name__)
            return False
        return True

    def _feed(self, position: int, body: str) -> None:
        self._stage = Stage.READING
        event = StoredEvent.decode(body)
        self._stage = Stage.DETECTOR
        self._engine.feed(event)
        findings = self._engine.take_findings()
        if position >= self.cursor:
            self._stage = Stage.OUTLINE
            self._notes.outlines.add(self._pk, position, event, self._engine.route)
        if not self._is_rebuilding:  # What a rebuild finds on the way is stored already, and is left as it is.
            for finding in findings:
                self._findings[finding.key] = finding
                self._notes.changes.add(self._pk, position, finding)
        self._fed.append((position, event))
        self._has_ended = event.kind == "end"

    def _reach(self, position: int) -> None:
        self._engine.skip_to(position)
        if position >= self.cursor:
            if self._is_rebuilding:
                self._orphans = dict.fromkeys(self._engine.adopt(self._open_findings), self.cursor)
                self._is_rebuilding, self._safe_state, self._fed = False, self._engine.dump(), []
            self.cursor = position

    def _go_back(self) -> None:
        """Undo an event that was fed only in part, so that it leaves no mark on later findings."""
        self._engine = self._load(self._safe_state) or self._new_engine()
        for position, event in self._fed:
            self._engine.skip_to(position)
            self._engine.feed(event)
            self._engine.take_findings()
        self._safe_state, self._fed = self._engine.dump(), []

    def _load(self, state: bytes) -> detection.Engine | None:
        return detection.Engine.load(state, self._settings, embed=self._embed)

    def _new_engine(self) -> detection.Engine:
        return detection.Engine(self._settings, embed=self._embed)
