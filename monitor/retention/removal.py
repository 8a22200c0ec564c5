"""Removing traces, with all that is stored about them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import connection, transaction
from django.db.models.functions import Collate
from django.template.defaultfilters import pluralize

from monitor import audit, notices
from monitor.baselines import rollups
from monitor.incidents import ledger, settling
from monitor.models import Analysis, Block, BulkHalt, Incident, Silence, Trace
from monitor.models.rule import Rule
from monitor.models.trace import DEMO_ENVIRONMENT
from monitor.reports import days
from monitor.retention import expiry
from monitor.rules import editing

_TRACES_PER_TRANSACTION = 500
_DEMO_LOCK = int.from_bytes(b"demo")
_IS_WANTED = """
    SELECT EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND objid = %s AND NOT granted
        AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
    )
"""


@contextmanager
def demo_lock() -> Iterator[None]:
    """Keeps the making of the demo's history and its removal apart. Postgres lets go if the holder dies."""
    with connection.cursor() as db:
        db.execute("SELECT pg_advisory_lock(%s)", [_DEMO_LOCK])
        try:
            yield
        finally:
            db.execute("SELECT pg_advisory_unlock(%s)", [_DEMO_LOCK])


def is_demo_lock_wanted() -> bool:
    """Whether somebody waits for the lock that this connection holds."""
    with connection.cursor() as db:
        db.execute(_IS_WANTED, [_DEMO_LOCK])
        return bool(db.fetchone()[0])


@demo_lock()
def remove_demo(actor: str = audit.SYSTEM) -> int:
    """Remove all that is stored for the demo's environment, and return the number of its traces."""
    for rule in Rule.objects.filter(environment=DEMO_ENVIRONMENT):  # First, so that no backtest is reading the traces.
        with suppress(Rule.DoesNotExist):
            editing.remove(rule.pk, actor)
    pks = list(Trace.objects.filter(environment=DEMO_ENVIRONMENT).values_list("pk", flat=True))
    for start in range(0, len(pks), _TRACES_PER_TRANSACTION):
        _remove(pks[start : start + _TRACES_PER_TRANSACTION])
    rollups.forget(DEMO_ENVIRONMENT)
    days.forget(DEMO_ENVIRONMENT)
    Block.objects.filter(environment=DEMO_ENVIRONMENT).delete()
    BulkHalt.objects.filter(traces=None).delete()
    if pks:
        audit.record(actor, "removed", f"{len(pks):,} demo trace{pluralize(len(pks))}")
    with ledger.locked():
        Silence.objects.filter(environment=DEMO_ENVIRONMENT).delete()
    return len(pks)


@transaction.atomic
def _remove(pks: list[int]) -> None:
    expiry.lock()
    traces = Trace.objects.filter(pk__in=pks)
    # Take ingest's locks, in its order, and then the workers': neither may add a row for a trace that is going.
    list(traces.select_for_update(no_key=True).order_by(Collate("trace_id", "C")).values_list("pk"))
    list(Analysis.objects.filter(pk__in=pks).select_for_update().values_list("pk"))
    with ledger.locked() as changes:
        incidents = set(Incident.objects.filter(findings__trace__in=pks).values_list("pk", flat=True))
        traces.only("pk").delete()
        settling.settle(incidents, changes)
    transaction.on_commit(lambda: notices.tell_pages(pks, urgent=True))
