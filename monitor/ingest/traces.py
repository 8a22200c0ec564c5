"""What changes a trace other than its events: the clock, retention and erasure."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import msgspec
from django.db.models.functions import Collate, Now

from monitor.core import sql
from monitor.ingest import links, partitions
from monitor.models import EventRow, Project, SharedText, Trace
from monitor.models.predicates import HALT, RUNNING
from monitor.models.trace import Liveness

_SET_LIVENESS = """
    UPDATE monitor_trace t SET status = new.status, waits = new.waits, lost_since = new.lost_since
    FROM json_to_recordset(%s::json) AS new(id bigint, status text, waits jsonb, lost_since timestamptz)
    WHERE t.id = new.id AND t.id = ANY(%s)
"""
_REMOVE_EVENTS = """
    WITH cuts(trace_id, start, stop) AS (SELECT * FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[])), gone AS (
        DELETE FROM monitor_eventrow e USING cuts cut
        WHERE e.trace_id = cut.trace_id AND e.position >= cut.start AND e.position < cut.stop
    )
    SELECT trace_id, (
        SELECT received_at FROM monitor_event WHERE trace_id = cut.trace_id AND position >= cut.stop
        ORDER BY position LIMIT 1
    ) FROM cuts cut
"""
# One that ingest holds is about to be used again. If not, it goes with the next cut, or in `clear` or `erase`.
_REMOVE_TEXTS = """
    DELETE FROM monitor_sharedtext WHERE (trace_id, digest) IN (
        SELECT trace_id, digest FROM unnest(%s::bigint[], %s::bigint[], %s::bigint[]) AS cut(trace_id, start, stop)
        JOIN monitor_sharedtext t USING (trace_id) WHERE last_position < stop FOR UPDATE OF t SKIP LOCKED
    )
"""
_FIRST_EVENTS = """
    SELECT trace_id, min(position), max(position) + 1 FROM (
        SELECT e.* FROM unnest(%(traces)s::bigint[]) AS t(id), LATERAL (
            SELECT trace_id, position FROM monitor_eventrow WHERE trace_id = t.id ORDER BY position LIMIT %(most)s
        ) e LIMIT %(most)s
    ) first GROUP BY trace_id
"""
_RENAME_PARENTS = """
    UPDATE monitor_trace t SET parent_trace_id = ids.new FROM unnest(%s::text[], %s::text[]) AS ids(old, new)
    WHERE t.parent_trace_id = ids.old AND NOT t.parent_trace_id = '' AND t.project_id = %s
"""
_RENAME = """
    UPDATE monitor_trace t SET trace_id = ids.new, client_ids = '{}'
    FROM unnest(%s::bigint[], %s::text[]) AS ids(id, new) WHERE t.id = ids.id
"""
# An overdue wait stays, since only its end can show that its finding has recovered.
_CLEAR = f"""
    UPDATE monitor_trace SET span_memory = '', twins = '', error = '', metadata = NULL, waits = CASE
        WHEN {RUNNING.sql()} THEN waits ELSE jsonb_path_query_array(waits, '$[*] ? (@.overdue == true)') END
    WHERE id = ANY(%s) AND (span_memory <> '' OR twins <> '' OR error <> '' OR metadata IS NOT NULL OR waits <> '[]')
"""
_BLANK: dict[str, object] = {
    "session_id": "",
    "metadata": None,
    "names": "",
    "prompt_hash": "",
    "error": "",
    "waits": [],
    "span_memory": "",
    "twins": "",
}


def set_liveness(traces: Sequence[Liveness]) -> None:
    """Their rows must be locked."""
    sql.run(_SET_LIVENESS, [msgspec.json.encode(traces).decode(), [trace.id for trace in traces]])


def lock(trace_pks: Collection[int]) -> None:
    """In the order in which ingest locks them."""
    rows = Trace.objects.filter(pk__in=trace_pks).select_for_update(no_key=True)
    list(rows.order_by(Collate("trace_id", "C")).values_list("pk"))


def remove_events(cuts: Sequence[tuple[int, int, int]], *, with_texts: bool = True) -> dict[int, datetime | None]:
    """Each cut is a trace's key and a range of positions. Returns when the oldest event left in each trace arrived."""
    if not cuts:
        return {}
    with sql.by_key():
        if with_texts:
            sql.run(_REMOVE_TEXTS, sql.columns(cuts))
        return dict(sql.run(_REMOVE_EVENTS, sql.columns(cuts)))


def remove_first_events(trace_pks: Collection[int], most: int) -> int:
    """From the start of each trace, so that those left have no gap. Returns how many went.

    If that is less than `most`, `erase` must follow, and takes the shared texts. Ingest locks a trace before its texts,
    so whoever took those first would deadlock with it.
    """
    cuts = sql.run(_FIRST_EVENTS, {"traces": sql.array(trace_pks), "most": most})
    removed: int = sum(stop - start for _, start, stop in cuts)
    remove_events(cuts, with_texts=removed >= most)
    partitions.erase_from_leaving(trace_pks)
    return removed


def clear(trace_pks: Collection[int]) -> None:
    """Drop the text that was copied from events which have expired."""
    sql.run(_CLEAR, [list(trace_pks)])
    SharedText.objects.filter(trace__in=trace_pks).delete()


def erase(trace_pks: Collection[int]) -> None:
    """Their rows must be locked. They stay, with their ids and totals."""
    EventRow.objects.filter(trace__in=trace_pks).delete()
    SharedText.objects.filter(trace__in=trace_pks).delete()
    links.erase(trace_pks)
    Trace.objects.filter(pk__in=trace_pks).update(**_BLANK, erased_at=Now())


def forget_ids(project: Project, new_ids: Mapping[str, str]) -> None:
    """Before `rename`, in its transaction. The rows of these traces' children must be locked."""
    sql.run(_RENAME_PARENTS, [*sql.columns(new_ids.items()), project.pk])
    halts = project.commands.filter(HALT.q(), block=None, trace__trace_id__in=new_ids)
    links.forget(project.pk, new_ids, set(halts.values_list("trace__trace_id", flat=True)))


def rename(new_ids: Mapping[int, str]) -> None:
    """An event under an old id then begins a new trace."""
    if new_ids:
        sql.run(_RENAME, sql.columns(new_ids.items()))


def delete(trace_pks: Collection[int]) -> None:
    """With every row that belongs to them."""
    Trace.objects.filter(pk__in=trace_pks).only("pk").delete()
