"""The scheduler: `celery -A loopwatch.scheduler beat`. It sends tasks by name, so it loads none of Django's apps."""

import socket

import redis
from celery import Celery, signals

app = Celery("loopwatch", fixups=[])
app.config_from_object("loopwatch.settings", namespace="CELERY")

_SIGN = f"loopwatch:scheduler:{socket.gethostname()}"
_SIGN_SECONDS = 10  # A sweep is due every two.


def is_sending() -> bool:
    """Whether the scheduler on this host has lately sent a task."""
    with _broker() as broker:
        return bool(broker.exists(_SIGN))


@signals.beat_init.connect
def _sign_each_task(**_: object) -> None:
    broker = _broker()
    signals.after_task_publish.connect(lambda **_: broker.set(_SIGN, "", ex=_SIGN_SECONDS), weak=False)


def _broker() -> redis.Redis:
    return redis.Redis.from_url(app.conf.broker_url, socket_timeout=2, socket_connect_timeout=2, retry=None)
