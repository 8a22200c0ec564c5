from django.db import models
from django.db.models.functions import Now


class Analysis(models.Model):
    """How far a trace has been analysed. A table of its own, so that workers never wait for ingest's lock."""

    trace = models.OneToOneField("Trace", models.CASCADE, primary_key=True, related_name="analysis")
    cursor = models.BigIntegerField(db_default=0)  # The next position to analyse.
    state = models.BinaryField(db_default=b"")  # A cache of the engine at or before the cursor. Safe to empty.
    is_rebuilding = models.BooleanField(db_default=False)  # The state was lost, and is not back at the cursor yet.
    graph = models.TextField(db_default="")  # The transition graph at the cursor, as JSON.

    # Its place in line. See `monitor.analysis.line` and `monitor.analysis.claims`.
    advanced_at = models.DateTimeField(null=True)  # When it last had a turn.
    leased_until = models.DateTimeField(null=True)
    wants_model = models.BooleanField(db_default=False)  # Its last turn ended for want of an embedding.
    strikes = models.IntegerField(db_default=0)
    stepped = models.IntegerField(db_default=0)  # Turns of one event, in search of the one that fails.
    failure = models.TextField(db_default="")  # The class of error that ended its last turn, if the worker lived.


class RecentState(models.Model):
    """A later state than `Analysis.state`, in a table with no write-ahead log. A crash or a failover empties it."""

    # Postgres itself cascades, and so also removes a row that a round adds meanwhile.
    analysis = models.OneToOneField(
        Analysis, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name="+"
    )
    state = models.BinaryField()


class Backlog(models.Model):
    """Events up to `until` wait for analysis. Written with them and removed with their analysis."""

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="backlog", db_constraint=False)
    until = models.BigIntegerField()
    since = models.DateTimeField()

    # The queue that it is in. See `monitor.analysis.line`.
    wants_model = models.BooleanField(db_default=False)
    key_pk = models.BigIntegerField(db_default=0)  # The key that sent them.
    has_ended = models.BooleanField(db_default=False)  # The trace, when they were stored.

    class Meta:
        indexes = [models.Index(fields=["wants_model", "key_pk", "has_ended", "since"], name="backlog_line")]


class SetAside(models.Model):
    """An event on which analysis or a rule failed. The error's message is not kept: it may quote an agent."""

    class Stage(models.TextChoices):
        READING = "reading", "Reading it"
        DETECTOR = "detector", "A detector"
        OUTLINE = "outline", "The outline"
        TURN = "turn", "The worker"
        RULE = "rule", "A rule"  # The detectors have still seen it.

    pk = models.CompositePrimaryKey("trace", "position")
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="set_aside", db_index=False, db_constraint=False)
    position = models.BigIntegerField()
    stage = models.TextField(choices=Stage)
    error_class = models.TextField()
    at = models.DateTimeField(db_default=Now(), db_index=True)

    class Meta:
        db_table = "monitor_set_aside"
