"""Feeds stored events to the engine and stores what it finds. Any number of workers may run this at once."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from django.db import connection, transaction

from monitor import detection, embedding, notices, outline
from monitor.baselines import budget
from monitor.events import Event
from monitor.incidents import grouping
from monitor.models import Analysis, Finding, StoredEvent, Workflow
from monitor.rules import enforcement, milestones

logger = logging.getLogger(__name__)

TRACES_PER_ROUND = 50
EVENTS_PER_TRACE = 200  # In one round, so that a flood in one trace cannot keep the others waiting.
EMBEDDINGS_PER_ROUND = 50  # Each takes about 10 ms, and no verdict of a round shows before all of it is done.

# A trace that has had a turn goes to the back of the line, however old its backlog is.
_CLAIM = """
    SELECT a.trace_id, a.cursor, a.state, (SELECT workflow FROM monitor_trace WHERE id = a.trace_id) AS workflow
    FROM (SELECT trace_id, min(since) AS since FROM monitor_backlog GROUP BY trace_id) waiting
    JOIN monitor_analysis a USING (trace_id)
    ORDER BY greatest(waiting.since, a.advanced_at) LIMIT %s FOR NO KEY UPDATE OF a SKIP LOCKED
"""
_EVENTS = """
    SELECT a.trace_id, e.body FROM unnest(%s::bigint[], %s::bigint[]) AS a(trace_id, cursor), LATERAL (
        SELECT position, body FROM monitor_event
        WHERE trace_id = a.trace_id AND position >= a.cursor ORDER BY position LIMIT %s
    ) e ORDER BY a.trace_id, e.position
"""
_ADVANCE = """
    WITH moved AS (
        UPDATE monitor_analysis a
        SET cursor = new.cursor, state = new.state, graph = new.graph, advanced_at = clock_timestamp()
        FROM unnest(%s::bigint[], %s::bigint[], %s::bytea[], %s::text[]) AS new(trace_id, cursor, state, graph)
        WHERE a.trace_id = new.trace_id RETURNING a.trace_id, a.cursor
    )
    DELETE FROM monitor_backlog b USING moved WHERE b.trace_id = moved.trace_id AND b.until <= moved.cursor
"""
_FINDING_FIELDS = [
    *("kind", "level", "index", "onset", "recovered_at", "evidence", "summary", "cause", "fix"),
    *("cycle", "repeats", "error_class", "wasted_tokens", "wasted_usd"),
]


class _Turn:
    """One trace's share of a round's embeddings."""

    def __init__(self, share: int) -> None:
        self._left = share
        self._model = embedding.load()
        self.embed = self._embed if self._model else None

    @property
    def is_over(self) -> bool:
        return self._left <= 0

    def _embed(self, text: str) -> bytes | None:
        self._left -= 1
        return self._model(text) if self._model else None


class _Notes:
    """What a round writes down event by event."""

    def __init__(self) -> None:
        self.outlines = outline.Writer()
        self.milestones = milestones.Writer()

    def save(self) -> None:
        self.outlines.save()
        self.milestones.save()


def analyse(seconds: float) -> bool:
    """Work off the backlog for about this long. Returns whether some of it may be left."""
    deadline = time.monotonic() + seconds
    while _analyse_round():
        if time.monotonic() > deadline:
            return True
    return False


def _analyse_round() -> bool:
    with transaction.atomic(), connection.cursor() as db:
        claimed = list(Analysis.objects.raw(_CLAIM, [TRACES_PER_ROUND]))
        if not claimed:
            return False
        pks = [analysis.pk for analysis in claimed]
        db.execute(_EVENTS, [pks, [analysis.cursor for analysis in claimed], EVENTS_PER_TRACE])
        bodies = defaultdict(list)
        for pk, body in db.fetchall():
            bodies[pk].append(body)
        workflows = Workflow.by_name({analysis.workflow for analysis in claimed})
        found: list[Finding] = []
        notes = _Notes()
        for analysis in claimed:
            turn = _Turn(max(EMBEDDINGS_PER_ROUND // len(claimed), 1))
            found += _advance(analysis, bodies[analysis.pk], _settings(workflows[analysis.workflow]), turn, notes)
        found += budget.findings(pks)
        notes.save()
        db.execute(_ADVANCE, [pks, *([getattr(a, name) for a in claimed] for name in ("cursor", "state", "graph"))])
        new_verdicts = grouping.store(found)  # Last, since other workers wait for its lock until the commit.
    notices.tell_pages(pks)
    notices.tell_pages(new_verdicts, urgent=True)
    # After the commit: ingest takes the commands' lock, and waits for findings that this round held.
    enforcement.after_round(pks, {analysis.workflow for analysis in claimed})
    return True


def _settings(workflow: Workflow) -> detection.Settings:
    chosen = {"sensitivity": workflow.sensitivity, "polling_tools": workflow.polling_tools}
    return msgspec.convert(chosen, detection.Settings)


def _advance(
    analysis: Analysis, bodies: list[str], settings: detection.Settings, turn: _Turn, notes: _Notes
) -> Iterator[Finding]:
    engine = detection.Engine.load(bytes(analysis.state), settings, embed=turn.embed)
    if engine is None:
        engine = detection.Engine(settings, embed=turn.embed)
        yield from _rebuild(analysis, engine)
    changed = {}
    for body in bodies:
        event = _feed(engine, body, analysis.pk)
        notes.outlines.add(analysis.pk, engine.position - 1, event, engine.route)
        for finding in engine.take_findings():
            changed[finding.key] = finding
            notes.milestones.add(analysis.pk, engine.position - 1, finding)
        if turn.is_over:
            break
    for finding in changed.values():
        fields = msgspec.to_builtins(finding)
        yield Finding(trace_id=analysis.pk, key=finding.key, **{name: fields[name] for name in _FINDING_FIELDS})
    analysis.cursor = engine.position
    analysis.state = engine.dump()
    analysis.graph = msgspec.json.encode(engine.graph()).decode()


def _feed(engine: detection.Engine, body: str, trace_pk: int) -> Event:
    """An event that crashes a detector is passed over. Raising would stall every trace of the round, for ever."""
    event = StoredEvent.decode(body)
    try:
        engine.feed(event)
    except Exception:
        logger.exception("A detector failed on event #%d of trace %d.", engine.position - 1, trace_pk)
    return event


def _rebuild(analysis: Analysis, engine: detection.Engine) -> Iterator[Finding]:
    """Bring a new engine up to the cursor. What it finds on the way is stored already, and is left as it is.

    Yields the stored findings that it closes.
    """
    if analysis.cursor:
        past = StoredEvent.objects.filter(trace_id=analysis.pk, position__lt=analysis.cursor).order_by("position")
        for body in past.values_list("body", flat=True).iterator():
            _feed(engine, body, analysis.pk)
        held = [finding.key for finding in engine.take_findings() if finding.recovered_at is None]
        # An engine of another version may not hold what the old one did. Nothing would ever close such a
        # finding, and it would stay "safe to halt" for good. Those with negative keys are not the engine's.
        stale = Finding.objects.filter(trace_id=analysis.pk, key__gte=0, recovered_at=None).exclude(key__in=held)
        for finding in stale:
            finding.recovered_at = analysis.cursor
            yield finding
