from django.db import models


class Analysis(models.Model):
    """How far a trace has been analysed. A table of its own, so that workers never wait for ingest's lock."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, related_name="analysis")
    cursor = models.BigIntegerField(db_default=0)  # The next position to analyse.
    state = models.BinaryField(db_default=b"")  # A cache of the engine at the cursor. Safe to empty.
    graph = models.TextField(db_default="")  # The transition graph at the cursor, as JSON.
    advanced_at = models.DateTimeField(null=True)  # When it last had a turn.

    workflow: str  # The trace's, on a row that a worker has claimed.


class Backlog(models.Model):
    """Events up to `until` wait for analysis. Written with them and removed with their analysis."""

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="backlog", db_constraint=False)
    until = models.BigIntegerField()
    since = models.DateTimeField()
