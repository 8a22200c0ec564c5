"""Removes the small records that would otherwise pile up. The outbox removes its own."""

from datetime import datetime, timedelta

from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.db.models.functions import Now

from monitor import limits
from monitor.models import LoginAttempt, Pulse

_CLIENTS_EVERY = timedelta(days=1)  # It reads every trace that still has events.
_UNUSED_CLIENTS = """
    DELETE FROM monitor_client WHERE id IN (
        SELECT id FROM monitor_client WHERE coalesce(polled_at < %s, true) AND id IN (
            SELECT id FROM monitor_client EXCEPT SELECT unnest(client_ids) FROM monitor_trace
            WHERE id IN (SELECT trace_pk FROM monitor_expiry) OR status = 'running'
        ) FOR UPDATE SKIP LOCKED
    )
"""


def prune_logins() -> None:
    Session.objects.filter(expire_date__lt=Now()).delete()
    # Twice the window: a login deletes the attempts that have just left it, and would contend for their rows.
    LoginAttempt.objects.filter(at__lt=Now() - timedelta(seconds=2 * limits.LOGIN_WINDOW_SECONDS)).delete()


@transaction.atomic
def prune_clients(cutoff: datetime) -> None:
    """Forget the processes that have not polled since then, and whose traces have no events left."""
    if not Pulse.objects.filter(part="pruning", at__gt=Now() - _CLIENTS_EVERY).exists():
        Pulse.objects.update_or_create(part="pruning", defaults={"at": Now()})
        with connection.cursor() as db:
            db.execute(_UNUSED_CLIENTS, [cutoff])
