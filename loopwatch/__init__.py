"""The Django project: settings, routing, Celery and the launcher."""
