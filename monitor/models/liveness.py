from django.db import models


class Heartbeat(models.Model):
    """When a poll last listed a trace that its client had not sent. Apart from `Trace`, and so from ingest's lock."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, db_constraint=False)
    at = models.DateTimeField()


class Listening(models.Model):
    """A stretch of time in which a web process could reach Postgres, so that an agent could be heard."""

    since = models.DateTimeField()
    until = models.DateTimeField()
