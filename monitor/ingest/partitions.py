"""Makes and drops the partitions of the events' table, with no lock that a reader or a writer would wait for.

An event for which no partition is open goes to number 0, which is never dropped. So ingest depends on no chore.
"""

from collections.abc import Collection
from datetime import datetime

from django.db import transaction

from monitor.core import locks, sql
from monitor.core.db import Connection
from monitor.core.locks import Lock
from monitor.models import EventPartition

LOCK_WAIT_MS = 5_000

_CURRENT = """
    SELECT coalesce(max(id), 0) AS id FROM monitor_eventpartition
    WHERE %(project)s = ANY(project_pks) AND since <= %(now)s AND %(now)s < until
"""
# A sample that one flood fills would make the planner read the whole table to find any trace's rows.
# Sampling the bodies would cost much, and change no plan.
_CREATE = """
    SET LOCAL lock_timeout = {wait};
    CREATE TABLE {table} (LIKE monitor_eventrow_0 INCLUDING ALL);
    ALTER TABLE {table} ALTER trace_id SET (n_distinct = -0.02),
        ALTER body SET STATISTICS 0, ALTER texts SET STATISTICS 0;
    ALTER TABLE monitor_eventrow ATTACH PARTITION {table} FOR VALUES IN ({pk})
"""
_MOVE_OUT = """
    WITH moved AS (
        UPDATE monitor_eventrow SET part = 0 WHERE part = %(part)s AND ctid = ANY(ARRAY(
            SELECT ctid FROM monitor_eventrow WHERE part = %(part)s AND trace_id = ANY(%(traces)s::bigint[])
            LIMIT %(most)s
        )) RETURNING 1
    )
    SELECT count(*) FROM moved
"""
_IS_DETACHING = "SELECT inhdetachpending FROM pg_inherits WHERE inhrelid = to_regclass(%s)"


async def current(db: Connection, project_pk: int, now: datetime) -> int:
    found = await db.execute(_CURRENT, {"project": project_pk, "now": now})
    return int((await found.fetchall())[0]["id"])


@transaction.atomic
def admit(project_pk: int, since: datetime, until: datetime) -> None:
    """Projects that ask for the same stretch of time share a partition."""
    partition, is_new = EventPartition.objects.get_or_create(since=since, until=until, defaults={"project_pks": []})
    if is_new:
        sql.run(_CREATE.format(table=partition.table, pk=partition.pk, wait=LOCK_WAIT_MS))
    partition.project_pks.append(project_pk)
    partition.save(update_fields=["project_pks"])


def move_out(partition: EventPartition, trace_pks: Collection[int], most: int) -> int:
    """Move up to so many of these traces' events to partition 0. Returns their number."""
    return int(sql.run(_MOVE_OUT, {"part": partition.pk, "traces": list(trace_pks), "most": most})[0][0])


def note_sifted(partition: EventPartition, trace_pk: int) -> None:
    partition.sifted_to = trace_pk
    partition.save(update_fields=["sifted_to"])


def forget_sifting(but: Collection[EventPartition]) -> None:
    EventPartition.objects.exclude(pk__in=[one.pk for one in but]).exclude(sifted_to=0).update(sifted_to=0)


def erase_from_leaving(trace_pks: Collection[int]) -> None:
    """Call it under `Lock.EXPIRY`. No statement on the events reaches a partition whose drop waits, but a dump does."""
    for partition in EventPartition.objects.filter(project_pks=[]):
        sql.run(f"DELETE FROM {partition.table} WHERE trace_id = ANY(%s::bigint[])", [sql.array(trace_pks)])


def drop(partition: EventPartition) -> None:
    """Call it outside a transaction. It gives up if an older reader lasts, as a backup does, and may be repeated."""
    EventPartition.objects.filter(pk=partition.pk).update(project_pks=[])
    sql.run(f"SET lock_timeout = {LOCK_WAIT_MS}")
    try:
        for (is_begun,) in sql.run(_IS_DETACHING, [partition.table]):
            how = "FINALIZE" if is_begun else "CONCURRENTLY"
            sql.run(f"ALTER TABLE monitor_eventrow DETACH PARTITION {partition.table} {how}")
        with transaction.atomic():
            locks.take(Lock.EXPIRY)
            sql.run(f"DROP TABLE {partition.table}")
            partition.delete()
    finally:
        sql.run("RESET lock_timeout")
