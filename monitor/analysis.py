"""Feeds stored events to the engine and stores what it finds. Any number of workers may run this at once.

A round gives many traces a turn each, in one transaction with a fixed number of statements.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
import psycopg
from django.db import InterfaceError, OperationalError, connection, transaction

from monitor import claims, detection, notices, set_aside
from monitor.baselines import budget
from monitor.claims import Claim, Strikes
from monitor.incidents import grouping
from monitor.models import Backlog, Finding, Workflow
from monitor.rules import enforcement
from monitor.turns import SAVE_AFTER_EVENTS, Notes, Stage, Stored, Turn

logger = logging.getLogger(__name__)

# No verdict of a round shows before all of it is done, so each kind of work in it is bounded.
TRACES_PER_ROUND = 100
EVENTS_PER_ROUND = 2_000
EVENTS_PER_TRACE = 200
BYTES_PER_EVENT = 4_000  # A turn of larger events has fewer.
EMBEDDINGS_PER_ROUND = 16  # Each takes about 10 ms.

# A wait for a lock must end before the task's time limit, which would count against the traces.
_BEGIN = "SELECT set_config('jit', 'off', true), set_config('lock_timeout', '10s', true)"
# A trace that is being removed is locked, or gone. Once it is locked here, its removal waits for the commit.
_LOCK = """
    SELECT trace_id, cursor, state, is_rebuilding, wants_model, stepped, failure,
        (SELECT workflow FROM monitor_trace WHERE id = a.trace_id)
    FROM monitor_analysis a WHERE trace_id = ANY(%s::bigint[]) FOR NO KEY UPDATE SKIP LOCKED
"""
_EVENTS = """
    SELECT turn.trace_id, e.position, CASE WHEN (
        SELECT stage FROM monitor_set_aside WHERE trace_id = turn.trace_id AND position = e.position AND stage <> 'rule'
    ) IS NULL THEN e.body END
    FROM unnest(%s::bigint[], %s::bigint[], %s::int[], %s::int[]) AS turn(trace_id, start, events, bytes), LATERAL (
        SELECT position, body, sum(octet_length(body)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total
        FROM monitor_event WHERE trace_id = turn.trace_id AND position >= turn.start ORDER BY position LIMIT turn.events
    ) e WHERE e.total - octet_length(e.body) < turn.bytes
"""
_ADVANCE = """
    WITH moved AS (
        UPDATE monitor_analysis a SET
            cursor = new.cursor, graph = coalesce(new.graph, a.graph), is_rebuilding = new.is_rebuilding,
            state = CASE WHEN new.saves THEN new.state ELSE a.state END, wants_model = new.wants_model,
            strikes = new.strikes, stepped = new.stepped, failure = '', leased_until = NULL
        FROM unnest(
            %s::bigint[], %s::bigint[], %s::text[], %s::bool[], %s::bool[], %b::bytea[], %s::bool[], %s::int[], %s::int[]
        ) AS new(trace_id, cursor, graph, is_rebuilding, saves, state, wants_model, strikes, stepped)
        WHERE a.trace_id = new.trace_id AND a.trace_id = ANY(%s::bigint[]) RETURNING a.trace_id, a.cursor
    )
    DELETE FROM monitor_backlog b USING moved WHERE b.trace_id = moved.trace_id AND b.until <= moved.cursor
"""
_FINDING_FIELDS = [
    *("kind", "level", "index", "onset", "recovered_at", "evidence", "summary", "cause", "fix"),
    *("cycle", "repeats", "error_class", "wasted_tokens", "wasted_usd"),
]


class _Row(NamedTuple):
    pk: int
    cursor: int
    state: bytes
    is_rebuilding: bool
    wants_model: bool
    stepped: int
    failure: str
    workflow: str


@dataclass
class _Seat:
    """A trace in a round."""

    claim: Claim
    row: _Row
    turn: Turn
    events: list[Stored] = field(default_factory=list)

    @property
    def is_stepping(self) -> bool:
        return self.claim.strikes >= Strikes.STEP

    @property
    def is_done(self) -> bool:
        return self.turn.cursor >= self.claim.until


def analyse(seconds: float) -> bool:
    """Work off the backlog for about this long. Returns whether some of it may be left.

    Events that arrive during the last round are left to the next call. Chasing them would make for many small rounds,
    which cost several times as much for each event.
    """
    deadline = time.monotonic() + seconds
    while True:
        claimed, others_wait = claims.take(TRACES_PER_ROUND, EMBEDDINGS_PER_ROUND)
        if not claimed:
            return False
        if _attempt(claimed) and not others_wait:
            # Another worker may have had the notice of such events, and found their trace locked.
            return Backlog.objects.filter(trace__in=[claim.pk for claim in claimed]).exists()
        if time.monotonic() > deadline:
            return True


def _attempt(claimed: list[Claim]) -> bool:
    """Run a round. Returns whether it did all that was waiting in these traces."""
    try:
        with transaction.atomic():
            seats, new_verdicts = _round(claimed)
    except Exception as error:
        if _is_about_postgres(error):
            claims.excuse(claimed)
            raise
        logger.exception("A round of analysis failed. Its traces will be tried one by one.")
        claims.blame(claimed, error)
        return False
    pks = [seat.turn.pk for seat in seats]
    notices.tell_pages(pks)
    notices.tell_pages(new_verdicts, urgent=True)
    try:  # After the commit: ingest takes the commands' lock, and waits for findings that this round held.
        enforcement.after_round(pks, {seat.row.workflow for seat in seats})
    except Exception:
        logger.exception("The rules failed after a round of analysis. The sweep will try them again.")
    return all(seat.is_done for seat in seats)


def _is_about_postgres(error: Exception) -> bool:
    """An outage, a full disk, a deadlock and the like, as against a value that it cannot hold."""
    is_too_large = isinstance(error.__cause__, psycopg.errors.ProgramLimitExceeded)
    return isinstance(error, OperationalError | InterfaceError) and not is_too_large


def _round(claimed: list[Claim]) -> tuple[list[_Seat], set[int]]:
    """Returns the seats, and the traces that have a new verdict."""
    notes = Notes()
    if not (seats := _sit(claimed, notes)):
        return [], set()
    _read_events(seats)
    _take_turns(seats)
    notes.outlines.save()
    notes.changes.save()
    set_aside.record(notes.set_aside)
    pks = [seat.turn.pk for seat in seats]
    _query(_ADVANCE, *map(list, zip(*map(_advanced, seats), strict=True)), pks)
    turns = [seat.turn for seat in seats]
    found = [*_let_go(turns), *_found(turns), *budget.findings(pks)]
    return seats, grouping.store(found)  # Last, since other workers wait for its lock until the commit.


def _query(statement: str, *parameters: object) -> list[Any]:
    """Django's own cursor would send and fetch each state as hexadecimal text."""
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as db:
        db.execute(statement.encode(), parameters, binary=True)
        return db.fetchall() if db.description else []


def _sit(claimed: list[Claim], notes: Notes) -> list[_Seat]:
    _query(_BEGIN)
    rows = {row[0]: _Row(*row) for row in _query(_LOCK, [claim.pk for claim in claimed])}
    names = {row.workflow for row in rows.values()}
    workflows = Workflow.by_name(names)
    settings = {name: _settings(workflows[name]) for name in names}
    return [
        _Seat(claim, row, Turn(row.pk, row.cursor, row.state, row.is_rebuilding, settings[row.workflow], notes))
        for claim in claimed
        if (row := rows.get(claim.pk))
    ]


def _settings(workflow: Workflow) -> detection.Settings:
    chosen = {"sensitivity": workflow.sensitivity, "polling_tools": workflow.polling_tools}
    return msgspec.convert(chosen, detection.Settings)


def _read_events(seats: list[_Seat]) -> None:
    """Share out the round's events. What a small backlog leaves of its share goes to the larger ones."""
    left, wanted = EVENTS_PER_ROUND, []
    for number, seat in enumerate(sorted(seats, key=lambda seat: seat.claim.until - seat.turn.position)):
        turn = seat.turn
        fair = min(left // (len(seats) - number), EVENTS_PER_TRACE)
        replay = min(turn.cursor - turn.position, SAVE_AFTER_EVENTS)
        events = 1 if seat.is_stepping else max(min(seat.claim.until - turn.position, replay + fair), 1)
        left -= min(events, fair)
        wanted.append((turn.pk, turn.position, events, (replay + max(fair, 1)) * BYTES_PER_EVENT))
    stored = defaultdict(list)
    for pk, position, body in _query(_EVENTS, *map(list, zip(*wanted, strict=True))):
        stored[pk].append((position, body))
    for seat in seats:
        seat.events = sorted(stored[seat.turn.pk])


def _take_turns(seats: list[_Seat]) -> None:
    """Those that have waited for the embedding model share it, and the others have what they leave."""
    left, waiting = EMBEDDINGS_PER_ROUND, sum(seat.row.wants_model for seat in seats)
    for seat in sorted(seats, key=lambda seat: not seat.row.wants_model):
        turn = seat.turn
        if not seat.events:  # Retention has removed them.
            turn.skip_to(max(seat.claim.until, turn.cursor))
        elif seat.claim.strikes == Strikes.PASS_OVER:
            logger.error("Event #%d of trace %d is set aside: no turn got past it.", seat.events[0][0], turn.pk)
            turn.pass_over(seat.events[0][0], Stage.TURN, seat.row.failure or "WorkerLost")
        else:
            turn.run(seat.events, left // max(waiting, 1))
        left -= turn.embedded
        waiting -= seat.row.wants_model


def _advanced(seat: _Seat) -> tuple[object, ...]:
    """The columns of `_ADVANCE`."""
    turn, strikes, stepped = seat.turn, Strikes.NONE, 0
    if seat.claim.strikes == Strikes.PASS_OVER:
        strikes = Strikes.NONE if seat.is_done else Strikes.ALONE  # The next event may well be of the same kind.
    elif seat.is_stepping and not seat.is_done and seat.row.stepped < EVENTS_PER_TRACE + SAVE_AFTER_EVENTS:
        strikes, stepped = Strikes.STEP, seat.row.stepped + 1
    # A state that stayed behind after a turn that got no further than the cursor would be replayed for ever.
    state = turn.state(always=seat.is_stepping or not seat.is_done)
    saved = (state is not None, state or b"")
    return turn.pk, turn.cursor, turn.graph(), turn.is_rebuilding, *saved, turn.wants_model, int(strikes), stepped


def _found(turns: Sequence[Turn]) -> Iterator[Finding]:
    for turn in turns:
        for finding in turn.findings.values():
            fields = msgspec.to_builtins(finding)
            yield Finding(trace_id=turn.pk, key=finding.key, **{name: fields[name] for name in _FINDING_FIELDS})


def _let_go(turns: Sequence[Turn]) -> Iterator[Finding]:
    """Close the stored findings that a rebuilt engine does not hold.

    It may be of another version, or have missed events that are gone. Nothing else would ever close such a finding,
    and it would stay "safe to halt" for good. Those with negative keys are not the engine's.
    """
    if rebuilt := {turn.pk: turn.rebuilt for turn in turns if turn.rebuilt}:
        for finding in Finding.objects.filter(trace__in=rebuilt, key__gte=0, recovered_at=None):
            position, held = rebuilt[finding.trace_id]
            if finding.key != held:
                finding.recovered_at = position
                yield finding
