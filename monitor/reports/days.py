"""Keeps the stored runs and daily sums true. Readers go through `current`, so they never wait for the scheduler."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date

from django.conf import settings
from django.db import connection, transaction
from django.db.models import Max

from monitor.core import locks, sql
from monitor.core.locks import Lock
from monitor.models.report import ReportChange, ReportDay, ReportRun
from monitor.reports import runs, unanalysed
from monitor.reports.period import DAY, day_of, midnight

# Each count of `ReportDay`, and the flag of `ReportRun` that it counts.
FLAGS = {"cap_hits": "cap_hit"} | {
    name: name for name in ("looping", "marked", "halted", "running", "hung", "abandoned")
}
AMOUNTS = ("wasted_tokens", "wasted_usd", "unpriced_tokens", "unpriced_calls")

_CHANGES_PER_TRANSACTION = 10_000

_TAKE = """
    DELETE FROM monitor_reportchange
    WHERE id = ANY(ARRAY(SELECT id FROM monitor_reportchange WHERE id <= %s ORDER BY id LIMIT %s)) RETURNING trace_pk
"""
_SUM = f"""
    INSERT INTO monitor_reportday
        (day, timezone, project_id, environment, workflow, version, unanalysed, traces, {", ".join([*FLAGS, *AMOUNTS])})
    SELECT day, %s, sums.* FROM unnest(%s::date[], %s::timestamptz[], %s::timestamptz[]) AS d(day, since, until),
    LATERAL (
        SELECT project_id, environment, workflow, version,
            count(*) FILTER (WHERE unanalysed), count(*) FILTER (WHERE NOT unanalysed),
            {", ".join(f"count(*) FILTER (WHERE {flag} AND NOT unanalysed)" for flag in FLAGS.values())},
            {", ".join(f"sum({amount})" for amount in AMOUNTS)}
        FROM monitor_reportrun WHERE began_at >= since AND began_at < until GROUP BY 1, 2, 3, 4
    ) sums
"""


def keep_up() -> None:
    """Count every change that was committed before this call, in any project. Any number may run at once."""
    if _is_in_another_zone():
        with _locked():
            if _is_in_another_zone():
                ReportDay.objects.all().delete()
                _sum({day_of(moment) for moment in ReportRun.objects.values_list("began_at", flat=True).iterator()})
    # Changes that another process has taken stay in sight until it commits, so this waits for them too.
    newest = ReportChange.objects.aggregate(pk=Max("pk"))["pk"]
    if newest or unanalysed.is_due():
        while _count_changes(newest or 0) == _CHANGES_PER_TRANSACTION:
            pass


@contextmanager
def current() -> Iterator[None]:
    """Catch up, and then read from one snapshot, so that a total agrees with its parts."""
    keep_up()
    with sql.snapshot():
        yield


def _is_in_another_zone() -> bool:
    zone = ReportDay.objects.values_list("timezone", flat=True).order_by("pk").last()
    return zone not in (None, str(settings.REPORT_TIMEZONE))


@contextmanager
def _locked() -> Iterator[None]:
    with transaction.atomic(), connection.cursor() as db:
        locks.take(Lock.REPORT)
        # After a burst, old statistics call a table small, which would then be read whole for each trace.
        db.execute("SET LOCAL enable_seqscan = off")
        yield


def _count_changes(newest: int) -> int:
    with _locked(), connection.cursor() as db:
        db.execute(_TAKE, [newest, _CHANGES_PER_TRANSACTION])
        changed = [pk for (pk,) in db]
        if days := (runs.recount(set(changed)) if changed else set()) | unanalysed.flag():
            _sum(days)
    return len(changed)


def _sum(changed: Collection[date]) -> None:
    days = list(changed)
    ReportDay.objects.filter(day__in=days).delete()
    with connection.cursor() as db:
        starts, ends = [midnight(day) for day in days], [midnight(day + DAY) for day in days]
        db.execute(_SUM, [str(settings.REPORT_TIMEZONE), days, starts, ends])
