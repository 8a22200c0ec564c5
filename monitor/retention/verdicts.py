"""The report dates a verdict by the event that decided it. Before that event goes, the finding takes its time."""

from collections.abc import Mapping

from monitor.core import sql
from monitor.findings import writer as findings

_LATE = """
    SELECT f.id, e.received_at FROM unnest(%s::bigint[], %s::bigint[]) AS cut(trace_id, stop)
    JOIN monitor_finding f USING (trace_id) JOIN monitor_event e ON e.trace_id = f.trace_id AND e.position = f.index
    WHERE f.level = 'looping' AND f.index < cut.stop AND e.received_at > f.found_at
"""


def date(stops: Mapping[int, int]) -> None:
    """By trace, the position before which its events are about to go. Call it in a transaction."""
    if stops and (late := dict(sql.run(_LATE, sql.columns(stops.items())))):
        findings.lock_for(stops)
        findings.set_found_at(late)
