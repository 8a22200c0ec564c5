"""Whether the parts of Loopwatch answer."""

from datetime import timedelta

import redis
from django.conf import settings
from django.db import Error as DatabaseError
from django.db import connection
from django.db.models.functions import Now

from monitor.models import Pulse

WORKER_SILENCE = timedelta(seconds=7)  # The sweep runs every two.


def record_worker_pulse() -> None:
    Pulse.objects.bulk_create(
        [Pulse(part="worker", at=Now())], update_conflicts=True, unique_fields=["part"], update_fields=["at"]
    )


def failing_parts() -> list[str]:
    """Those of `database`, `broker` and `worker` that do not answer."""
    failing = [name for name, answers in (("database", database_answers), ("broker", broker_answers)) if not answers()]
    return failing or ([] if worker_answers() else ["worker"])


def database_answers() -> bool:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
    except DatabaseError:
        return False
    return True


def broker_answers() -> bool:
    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=1, socket_connect_timeout=1, retry=None) as broker:
            return bool(broker.ping())
    except redis.RedisError:
        return False


def worker_answers() -> bool:
    """Whether a sweep has lately gone all the way from the scheduler through the broker to a worker."""
    return Pulse.objects.filter(part="worker", at__gt=Now() - WORKER_SILENCE).exists()
