"""The Django project: settings, routing, Celery and the launcher."""

__version__ = "0.1.0"
