"""The recent states of engines. Call these with the traces' rows of `Analysis` locked."""

from collections.abc import Collection, Mapping

from monitor.core import sql

# Not part of the statement that locks, which could see a recent state that has been erased while it ran.
_NEWEST = """
    SELECT trace_id, coalesce((SELECT state FROM monitor_recentstate WHERE analysis_id = a.trace_id), a.state)
    FROM monitor_analysis a WHERE trace_id = ANY(%s::bigint[])
"""
_SAVE = """
    INSERT INTO monitor_recentstate (analysis_id, state) SELECT * FROM unnest(%s::bigint[], %b::bytea[])
    ON CONFLICT (analysis_id) DO UPDATE SET state = excluded.state
"""
_DROP = "DELETE FROM monitor_recentstate WHERE analysis_id = ANY(%s::bigint[]) RETURNING analysis_id"


def newest(trace_pks: Collection[int]) -> dict[int, bytes]:
    """Each trace's recent state, or else its lasting one."""
    return dict(sql.run_binary(_NEWEST, sql.array(trace_pks)))


def save_recent(states: Mapping[int, bytes]) -> None:
    if states:
        sql.run_binary(_SAVE, sql.array(states), list(states.values()))


def drop_recent(trace_pks: Collection[int]) -> set[int]:
    """Whenever the lasting state is written. Returns those that had one."""
    return {pk for (pk,) in sql.run(_DROP, [sql.array(trace_pks)])} if trace_pks else set()
