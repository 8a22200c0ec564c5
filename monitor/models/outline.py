from django.contrib.postgres.fields import ArrayField
from django.db import models


class OutlineBlock(models.Model):
    """A few bytes for each analysed step and model call in one stretch of a trace. See `monitor.analysis.outline`."""

    pk = models.CompositePrimaryKey("trace", "number")
    # A constraint would make the worker lock the trace's row, which ingest holds.
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="outline", db_index=False, db_constraint=False)
    number = models.BigIntegerField()
    steps = models.BinaryField()
    calls = ArrayField(models.BigIntegerField())  # The positions of the model calls that reported tokens.
    inputs = ArrayField(models.IntegerField())
    outputs = ArrayField(models.IntegerField())
    context_window = models.IntegerField(null=True)  # The largest that one of them reported.

    class Meta:
        db_table = "monitor_outline"
