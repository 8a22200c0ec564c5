"""Feeds stored events to the engine. Any number of workers may run this at once.

A round gives many traces a turn each, in one transaction with a fixed number of statements.
"""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from loopwatch.database import idle_limit
from monitor import detection
from monitor.analysis import claims, line, set_aside, states
from monitor.analysis.claims import Claim, Strikes
from monitor.analysis.turns import Notes, Outcome, Stage, Stored, Turn
from monitor.core import sql
from monitor.models import Finding, Project, Workflow

logger = logging.getLogger(__name__)

# No verdict of a round shows before all of it is done, so each kind of work in it is bounded.
TRACES_PER_ROUND = 100
EVENTS_PER_ROUND = 1_000
EVENTS_PER_TRACE = 200
BYTES_PER_EVENT = 4_000  # A turn of larger events has fewer.
EMBEDDINGS_PER_ROUND = 24  # Each takes about 6 ms. Only the rounds with the model have any.
EMBEDDINGS_PER_TRACE = 16

# A wait for a lock must end before the task's time limit, which would count against the traces.
_BEGIN = f"SELECT set_config('lock_timeout', '10s', true), {idle_limit(40)}"
# A trace that is being removed is locked, or gone. Once it is locked here, its removal waits for the commit.
_LOCK = """
    SELECT trace_id, cursor, is_rebuilding, stepped, failure, (SELECT workflow FROM monitor_trace WHERE id = a.trace_id)
    FROM monitor_analysis a WHERE trace_id = ANY(%b::bigint[]) FOR NO KEY UPDATE SKIP LOCKED
"""
_EVENTS = """
    SELECT turn.trace_id, e.position, CASE WHEN (
        SELECT stage FROM monitor_set_aside WHERE trace_id = turn.trace_id AND position = e.position AND stage <> 'rule'
    ) IS NULL THEN e.body END
    FROM unnest(%b::bigint[], %b::bigint[], %b::int[], %b::int[]) AS turn(trace_id, start, events, bytes), LATERAL (
        SELECT position, body, sum(octet_length(body)) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS total
        FROM monitor_event WHERE trace_id = turn.trace_id AND position >= turn.start ORDER BY position LIMIT turn.events
    ) e WHERE e.total - octet_length(e.body) < turn.bytes
"""
_ADVANCE = """
    WITH moved AS (
        UPDATE monitor_analysis a SET
            cursor = new.cursor, graph = coalesce(nullif(new.graph, ''), a.graph), wants_model = new.wants_model,
            state = CASE WHEN new.saves THEN new.state ELSE a.state END,
            is_rebuilding = new.is_rebuilding, strikes = new.strikes, stepped = new.stepped,
            failure = '', leased_until = NULL
        FROM unnest(
            %b::bigint[], %b::bigint[], %b::text[], %b::bool[], %b::bytea[],
            %b::bool[], %b::bool[], %b::int[], %b::int[]
        ) AS new(trace_id, cursor, graph, saves, state, is_rebuilding, wants_model, strikes, stepped)
        WHERE a.trace_id = new.trace_id AND a.trace_id = ANY(%b::bigint[]) RETURNING a.trace_id, a.cursor, a.wants_model
    ), requeued AS (
        UPDATE monitor_backlog b SET wants_model = moved.wants_model FROM moved
        WHERE b.trace_id = moved.trace_id AND b.until > moved.cursor AND b.wants_model <> moved.wants_model
    )
    DELETE FROM monitor_backlog b USING moved WHERE b.trace_id = moved.trace_id AND b.until <= moved.cursor
"""
_FINDING_FIELDS = [
    *("kind", "level", "index", "onset", "recovered_at", "evidence", "summary", "cause", "fix"),
    *("cycle", "repeats", "error_class", "wasted_tokens", "wasted_usd", "score"),
    *("unpriced_calls", "unpriced_tokens", "uncounted_calls"),
]


class Analysed(NamedTuple):
    cursors: dict[int, int]  # By trace.
    findings: list[Finding]  # Those that are new or have changed. They are not stored yet.
    workflows: set[str]
    is_done: bool  # With all that was waiting in these traces, or else they have moved to the line for the model.


class _Row(NamedTuple):
    pk: int
    cursor: int
    is_rebuilding: bool
    stepped: int
    failure: str
    workflow: str


class _LockedTrace(NamedTuple):
    """A trace in a round."""

    claim: Claim
    row: _Row
    settings: detection.Settings
    state: bytes
    start: int  # The position of its state.
    events: list[Stored]
    open_findings: list[detection.Stored]

    @property
    def is_stepping(self) -> bool:
        return self.claim.strikes >= Strikes.STEP


def claim_round(with_model: bool) -> tuple[list[Claim], bool]:
    """The traces of the next round, which are of one project, and whether others wait for a round of this kind."""
    if with_model:  # Any event may need an embedding.
        return claims.take(line.Size(EMBEDDINGS_PER_ROUND, EMBEDDINGS_PER_ROUND, EMBEDDINGS_PER_TRACE), with_model)
    return claims.take(line.Size(TRACES_PER_ROUND, EVENTS_PER_ROUND, EVENTS_PER_TRACE), with_model)


def run_round(project: Project, claimed: list[Claim], with_model: bool) -> Analysed:
    """Call it in a transaction, and store the findings in the same one.

    Without the model, a trace's turn ends before the first event that needs an embedding.
    """
    if not (traces := _lock_traces(project, claimed)):
        return Analysed({}, [], set(), is_done=True)
    _read_events(traces)
    _read_open_findings(traces)
    notes = Notes()
    outcomes = _take_turns(traces, notes, with_model)
    notes.outlines.save()
    notes.changes.save()
    set_aside.record(notes.set_aside)
    sql.run_binary(_ADVANCE, *sql.columns(_advanced(one, outcomes[one.row.pk]) for one in traces), list(outcomes))
    states.save_recent({pk: one.state for pk, one in outcomes.items() if one.state and not one.must_last})
    states.drop_recent([pk for pk, one in outcomes.items() if one.must_last])
    return Analysed(
        cursors={pk: outcome.cursor for pk, outcome in outcomes.items()},
        findings=[*_close_orphaned_findings(outcomes), *_found(outcomes)],
        workflows={trace.row.workflow for trace in traces},
        is_done=all(
            outcome.cursor >= trace.claim.until or (outcome.wants_model and not with_model)
            for trace in traces
            for outcome in [outcomes[trace.row.pk]]
        ),
    )


def _lock_traces(project: Project, claimed: list[Claim]) -> list[_LockedTrace]:
    sql.run_binary(_BEGIN)
    rows = {row[0]: _Row(*row) for row in sql.run_binary(_LOCK, [claim.pk for claim in claimed])}
    names = {row.workflow for row in rows.values()}
    workflows, newest = project.workflows(names), states.newest(rows)
    settings = {name: _settings(workflows[name]) for name in names}
    traces = []
    for claim in claimed:
        if row := rows.get(claim.pk):
            state = newest[row.pk]
            start = detection.Engine.position_in(state)
            traces.append(_LockedTrace(claim, row, settings[row.workflow], state, start, [], []))
    return traces


def _settings(workflow: Workflow) -> detection.Settings:
    chosen = {"sensitivity": workflow.sensitivity, "polling_tools": workflow.polling_tools}
    return msgspec.convert(chosen, detection.Settings)


def _read_events(traces: list[_LockedTrace]) -> None:
    """Share out the round's events. What a small backlog leaves of its share goes to the larger ones."""
    left, wanted = EVENTS_PER_ROUND, []
    for number, trace in enumerate(sorted(traces, key=lambda trace: trace.claim.until - trace.start)):
        fair = max(min(left // (len(traces) - number), EVENTS_PER_TRACE), 1)
        events = 1 if trace.is_stepping else max(min(trace.claim.until - trace.start, fair), 1)
        left -= events
        wanted.append((trace.row.pk, trace.start, events, fair * BYTES_PER_EVENT))
    by_pk = {trace.row.pk: trace for trace in traces}
    for pk, position, body in sorted(sql.run_binary(_EVENTS, *sql.columns(wanted))):
        by_pk[pk].events.append((position, body))


def _read_open_findings(traces: list[_LockedTrace]) -> None:
    """An engine that is rebuilt takes them over."""
    rebuilding = {
        trace.row.pk: trace for trace in traces if trace.row.cursor and (trace.row.is_rebuilding or not trace.start)
    }
    if not rebuilding:
        return
    for finding in Finding.objects.filter(trace__in=rebuilding, source=Finding.Source.ENGINE, recovered_at=None):
        rating = finding.engine_rating
        rebuilding[finding.trace_id].open_findings.append(detection.Stored(finding.key, rating.level, rating.index))


def _take_turns(traces: list[_LockedTrace], notes: Notes, with_model: bool) -> dict[int, Outcome]:
    """What a small backlog leaves of its share of the embeddings goes to the larger ones."""
    outcomes, left = {}, EMBEDDINGS_PER_ROUND
    for number, trace in enumerate(sorted(traces, key=lambda trace: len(trace.events))):
        share = max(left // (len(traces) - number), 1) if with_model else 0
        outcomes[trace.row.pk] = outcome = _take_turn(trace, share, notes)
        left -= outcome.embedded
    return outcomes


def _take_turn(trace: _LockedTrace, embeddings: int, notes: Notes) -> Outcome:
    """Only one engine is in memory at a time."""
    row, until = trace.row, trace.claim.until
    turn = Turn(row.pk, row.cursor, trace.state, row.is_rebuilding, trace.settings, notes, trace.open_findings)
    if turn.position != trace.start:  # The state is damaged, so the wrong events were read.
        return turn.finish(is_cut_short=True)
    if not trace.events:  # They have been removed.
        turn.skip_to(max(until, row.cursor))
    elif trace.claim.strikes == Strikes.PASS_OVER:
        position = trace.events[0][0]
        logger.error("Event #%d of trace %d is set aside: no turn got past it.", position, row.pk)
        turn.pass_over(position, Stage.TURN, row.failure or "WorkerLost")
    else:
        turn.run(trace.events, embeddings)
    # The event sought may take Postgres down too. Were the steps lost, they would wipe out its strikes each time.
    return turn.finish(is_cut_short=turn.cursor < until, must_last=trace.is_stepping)


def _advanced(trace: _LockedTrace, outcome: Outcome) -> tuple[object, ...]:
    """The columns of `_ADVANCE`."""
    strikes, stepped = Strikes.NONE, 0
    if outcome.cursor < trace.claim.until:
        if trace.claim.strikes == Strikes.PASS_OVER:
            strikes = Strikes.ALONE  # The next event may well be of the same kind.
        elif trace.is_stepping and trace.row.stepped < EVENTS_PER_TRACE:
            strikes, stepped = Strikes.STEP, trace.row.stepped + 1
    lasting = outcome.state if outcome.must_last else b""
    return (
        *(trace.row.pk, outcome.cursor, outcome.graph or "", outcome.must_last, lasting),
        *(outcome.is_rebuilding, outcome.wants_model, int(strikes), stepped),
    )


def _found(outcomes: dict[int, Outcome]) -> Iterator[Finding]:
    for pk, outcome in outcomes.items():
        for finding in outcome.findings:
            fields = msgspec.to_builtins(finding)
            yield Finding(trace_id=pk, key=finding.key, **{name: fields[name] for name in _FINDING_FIELDS})


def _close_orphaned_findings(outcomes: dict[int, Outcome]) -> Iterator[Finding]:
    """Close the stored findings that a rebuilt engine does not hold.

    It may be of another version, or have missed events that are gone. Nothing else would ever close such a finding,
    and it would stay "safe to halt" for good.
    """
    if rebuilt := [pk for pk, outcome in outcomes.items() if outcome.orphans]:
        for finding in Finding.objects.filter(trace__in=rebuilt, source=Finding.Source.ENGINE, recovered_at=None):
            finding.recovered_at = outcomes[finding.trace_id].orphans.get(finding.key)
            if finding.recovered_at is not None:
                yield finding
