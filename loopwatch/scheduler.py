"""The scheduler: `celery -A loopwatch.scheduler beat`. It sends tasks by name, so it loads none of Django's apps."""

from celery import Celery

app = Celery("loopwatch", fixups=[])
app.config_from_object("loopwatch.settings", namespace="CELERY")
