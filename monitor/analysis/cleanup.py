"""Drops what analysis has kept of events that are gone."""

from collections.abc import Collection, Mapping
from datetime import datetime

from django.db.models import OuterRef, QuerySet

from monitor import detection
from monitor.analysis import outline, states
from monitor.core import sql
from monitor.models import Analysis, Backlog, Milestone, OutlineBlock, Project, SetAside, Trace

_FORGET = f"""
    WITH cuts AS (SELECT * FROM unnest(%s::bigint[], %s::bigint[]) AS cut(trace_id, stop)), set_aside AS (
        DELETE FROM monitor_set_aside s USING cuts cut WHERE s.trace_id = cut.trace_id AND s.position < cut.stop
    )
    DELETE FROM monitor_outline o USING cuts cut
    WHERE o.trace_id = cut.trace_id AND o.number < cut.stop / {outline.BLOCK}
"""


def lock(trace_pks: Collection[int]) -> None:
    """Wait for the rounds that have these traces, and keep the next ones away."""
    list(Analysis.objects.filter(pk__in=trace_pks).select_for_update().order_by("pk").values_list("pk"))


def forget_before(positions: Mapping[int, int]) -> set[int]:
    """Each trace's events before its position have expired. Returns those to try again, since a round has them."""
    if not positions:
        return set()
    sql.run(_FORGET, sql.columns(positions.items()))
    locked, busy = _lock_free(Analysis.objects.filter(pk__in=positions).exclude(state=b""))
    newest, recent = states.newest(locked), states.drop_recent(locked)
    for pk, state in newest.items():
        if (engine := detection.Engine.load(state)) and (engine.forget_before(positions[pk]) or pk in recent):
            Analysis.objects.filter(pk=pk).update(state=engine.dump())
    return busy


def forget_failures(project: Project, cutoff: datetime) -> None:
    project.set_aside.filter(at__lt=cutoff).delete()


def clear(trace_pks: set[int]) -> set[int]:
    """For traces that have no event left. Returns them, without those that a round has."""
    _, busy = _lock_free(Analysis.objects.filter(pk__in=trace_pks))
    pks = trace_pks - busy
    Analysis.objects.filter(pk__in=pks).update(state=b"")
    states.drop_recent(pks)
    OutlineBlock.objects.filter(trace__in=pks).delete()
    return pks


def erase(trace_pks: Collection[int]) -> None:
    """Call it with their locks. A trace that still runs is watched afresh from its next event on."""
    for model in (OutlineBlock, Backlog, Milestone, SetAside):
        model.objects.filter(trace__in=trace_pks).delete()
    cursor = Trace.objects.filter(pk=OuterRef("pk")).values("events")
    Analysis.objects.filter(pk__in=trace_pks).update(cursor=cursor, state=b"", graph="")
    states.drop_recent(trace_pks)


def _lock_free(analyses: QuerySet[Analysis]) -> tuple[set[int], set[int]]:
    """The keys of those that it has locked, and of those that a round has."""
    pks = analyses.values_list("pk", flat=True)
    wanted, locked = set(pks), set(pks.select_for_update(no_key=True, skip_locked=True))
    return locked, wanted - locked
