from django.db import models


class Expiry(models.Model):
    """A trace to look at once `at` is older than the retention period. It stands in for an index on every event.

    Triggers add a row for a new trace, and for one that gets an event after half a day without. They only append,
    so ingest never waits here.
    """

    trace_pk = models.BigIntegerField()
    at = models.DateTimeField(db_index=True)  # When its oldest stored event arrived, as far as is known.
    position = models.BigIntegerField(db_default=0)  # No event before it is stored.
