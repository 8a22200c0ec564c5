"""Keeps the hourly roll-ups. An hour is added up anew from its traces' shares whenever one of those changes."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import msgspec
from django.db import connection, transaction
from django.db.models import Max

from monitor.baselines import shares
from monitor.baselines.normal import SLOTS
from monitor.core import locks, sql
from monitor.core.db import Connection
from monitor.core.locks import Lock
from monitor.models import Project
from monitor.models.predicates import RUNNING
from monitor.models.rollup import Recount

_TRACES_PER_TRANSACTION = 2000

_FOLLOW = "INSERT INTO monitor_recount (trace_id) SELECT unnest(%s::bigint[])"
_DUE = f"""
    DELETE FROM monitor_recount WHERE id = ANY(ARRAY(
        SELECT id FROM monitor_recount r WHERE id <= %s AND events IS DISTINCT FROM (
            SELECT events FROM monitor_trace t WHERE id = r.trace_id AND ({RUNNING.sql()} OR {shares.UNANALYSED})
        ) ORDER BY id LIMIT %s
    )) RETURNING trace_id
"""
_DROP = """
    DELETE FROM monitor_tracehour h USING unnest(%s::bigint[], %s::timestamptz[]) AS gone(trace_id, hour)
    WHERE h.trace_id = gone.trace_id AND h.hour = gone.hour
"""
_SAVE = f"""
    INSERT INTO monitor_tracehour ({shares.COLUMNS})
    SELECT {shares.COLUMNS} FROM json_populate_recordset(NULL::monitor_tracehour, %s::json)
    ON CONFLICT (trace_id, hour) DO UPDATE
    SET {", ".join(f"{name} = excluded.{name}" for name in shares.Share.__struct_fields__)}
"""
_CELLS = "unnest(%s::text[], %s::text[], %s::timestamptz[], %s::bigint[]) AS c(workflow, environment, hour, project_id)"
_IN_CELL = "(workflow, environment, hour, project_id) = (c.workflow, c.environment, c.hour, c.project_id)"
_HISTOGRAM = """(
    SELECT coalesce(jsonb_agg(ARRAY[bucket, n] ORDER BY bucket), '[]')
    FROM (SELECT {0} AS bucket, count(*) AS n FROM mine WHERE {0} IS NOT NULL GROUP BY 1) buckets
)"""
_SUMS = {
    "traces": "count(start_slot)",
    "loops": "count(*) FILTER (WHERE looped)",
    "ended": "count(ended_at)",
    "completions": "count(*) FILTER (WHERE status = 'completed')",
    "cap_hits": "count(*) FILTER (WHERE status = 'cap_hit')",
    "tokens": "least(sum(tokens), 1e18)",
    "cost_usd": "sum(cost_usd)",
    "unpriced_calls": "sum(unpriced_calls)",
    "starts": f"ARRAY[{', '.join(f'count(*) FILTER (WHERE start_slot = {slot})' for slot in range(SLOTS))}]",
    "sizes": _HISTOGRAM.format("size"),
    "durations": _HISTOGRAM.format("duration"),
    "last_event_at": "max(last_event_at)",
    "last_completed_at": "max(ended_at) FILTER (WHERE status = 'completed')",
}
_ADD_UP = f"""
    INSERT INTO monitor_rollup (workflow, environment, hour, project_id, {", ".join(_SUMS)})
    SELECT c.*, sums.* FROM {_CELLS}, LATERAL (
        WITH mine AS (SELECT * FROM monitor_tracehour WHERE {_IN_CELL})
        SELECT {", ".join(_SUMS.values())} FROM mine HAVING count(*) > 0
    ) sums
    ON CONFLICT (workflow, environment, hour, project_id)
    DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _SUMS)}
"""
_DROP_EMPTY = f"""
    DELETE FROM monitor_rollup r USING {_CELLS}
    WHERE (r.workflow, r.environment, r.hour, r.project_id) = (c.workflow, c.environment, c.hour, c.project_id)
    AND NOT EXISTS (SELECT FROM monitor_tracehour WHERE {_IN_CELL})
"""


def keep_up() -> None:
    """Take in all that has changed in any project, however long ago the last run was."""
    newest = Recount.objects.aggregate(id=Max("id"))["id"]
    while newest:
        with exclusive(), connection.cursor() as db:
            db.execute(_DUE, [newest, _TRACES_PER_TRANSACTION])
            due = [pk for (pk,) in db.fetchall()]
            if due:
                _count(list(set(due)))
        if len(due) < _TRACES_PER_TRANSACTION:
            return


def forget(project: Project, environment: str) -> None:
    """Remove an environment's roll-ups and baselines. Call it once its traces are gone."""
    with exclusive():
        for rows in (project.trace_hours, project.rollups, project.baselines):
            rows.filter(environment=environment).delete()


async def follow(db: Connection, trace_pks: Collection[int]) -> None:
    """For traces that are new, or were over. The roll-ups follow a running trace by themselves from then on."""
    await db.execute(_FOLLOW, [sql.array(trace_pks)])


def recount(trace_pks: Iterable[int]) -> None:
    """Call it in the transaction that changes whether these traces count as loops."""
    Recount.objects.bulk_create(Recount(trace_id=pk) for pk in set(trace_pks))


@contextmanager
def exclusive() -> Iterator[None]:
    """A transaction in which nobody else writes roll-ups or baselines."""
    with transaction.atomic():
        sql.run(locks.statement(Lock.ROLLUPS))
        yield


def _count(pks: list[int]) -> None:
    stored, wanted, followed = shares.split(pks)
    old, new = ({(share.trace_id, share.hour): share for share in each} for each in (stored, wanted))
    changed = [share for key, share in new.items() if old.get(key) != share]
    replaced = [share for key, share in old.items() if new.get(key) != share]
    cells = {(share.workflow, share.environment, share.hour, share.project_id) for share in (*changed, *replaced)}
    with connection.cursor() as db:
        if gone := old.keys() - new.keys():
            db.execute(_DROP, sql.columns(gone))
        if cells:
            db.execute(_SAVE, [msgspec.json.encode(changed).decode()])
            for statement in (_ADD_UP, _DROP_EMPTY):
                db.execute(statement, sql.columns(cells))
    # Only rows that this module made: one that ingest has added meanwhile stands for a change not yet seen.
    Recount.objects.filter(trace__in=followed, events__gte=0).delete()
    Recount.objects.bulk_create(Recount(trace_id=pk, events=events) for pk, events in followed.items())
