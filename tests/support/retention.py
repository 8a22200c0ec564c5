"""Old events, and a search of the whole database."""

from datetime import timedelta

from django.db import connection
from django.db.models import F

from monitor.models import EventPartition, Finding, StoredEvent, Trace
from monitor.models.expiry import Expiry

_TIMES = {
    Trace: ("first_event_at", "last_event_at", "ended_at"),
    StoredEvent: ("received_at",),
    Finding: ("found_at", "seen_at"),
    Expiry: ("at",),
    EventPartition: ("since", "until"),
}


def age(**span):
    """As if all that is stored had arrived so much earlier. The queue of traces to expire gains no row by it."""
    queued = list(Expiry.objects.values_list("pk", flat=True))
    for model, fields in _TIMES.items():
        model.objects.update(**{name: F(name) - timedelta(**span) for name in fields})
    Expiry.objects.exclude(pk__in=queued).delete()


def positions(trace):
    return list(trace.stored.order_by("position").values_list("position", flat=True))


def holding(marker):
    """Each column, of any table and type, in which the marker occurs."""
    found = set()
    with connection.cursor() as db:
        db.execute(
            "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'public'"
            " AND table_name NOT LIKE 'monitor_eventrow%'"  # The view has the same.
        )
        for table, column, kind in db.fetchall():
            text = f"""encode("{column}", 'escape')""" if kind == "bytea" else f'"{column}"::text'
            db.execute(f'SELECT FROM "{table}" WHERE {text} ILIKE %s LIMIT 1', [f"%{marker}%"])
            if db.rowcount:
                found.add(f"{table.removeprefix('monitor_')}.{column}")
    return found
