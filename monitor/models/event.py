import msgspec
from django.contrib.postgres.fields import ArrayField
from django.db import models

from monitor.core.events import Event

_decoder = msgspec.json.Decoder(Event)


class _Event(models.Model):
    pk = models.CompositePrimaryKey("trace", "position")
    position = models.BigIntegerField()
    id_hash = models.UUIDField(null=True)  # Of the sender's `id`.
    received_at = models.DateTimeField()
    kind = models.TextField()
    # JSON as text: jsonb would reorder keys and respell numbers, and analysis must read what `scan` reads.
    body = models.TextField()

    class Meta:
        abstract = True


class StoredEvent(_Event):
    """An event at its position, as everything reads it: a view of `EventRow` that puts the shared texts back."""

    trace = models.ForeignKey("Trace", models.DO_NOTHING, related_name="stored", db_index=False, db_constraint=False)

    class Meta:
        db_table = "monitor_event"
        managed = False

    @staticmethod
    def decode(body: str) -> Event:
        return _decoder.decode(body)


class EventRow(_Event):
    """An event as it is written. The table is partitioned by `part`, and each partition has its own unique indexes.

    Across partitions, the lock on a trace's row keeps its positions and ids unique.
    """

    # Ingest holds the trace's row locked, so a constraint would only repeat that look-up for each event.
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    part = models.IntegerField(db_default=0)  # The key of an `EventPartition`, or 0 for the one that is never dropped.
    texts = ArrayField(models.UUIDField(), null=True)  # The digests of what `body` leaves to `SharedText`.


class SharedText(models.Model):
    """A long text that a trace repeats."""

    pk = models.CompositePrimaryKey("trace", "digest")
    trace = models.ForeignKey("Trace", models.CASCADE, related_name="+", db_index=False, db_constraint=False)
    digest = models.UUIDField()
    last_position = models.BigIntegerField()  # Of the newest event that has it, with which it goes.
    member = models.TextField()  # As it stands in an event's JSON: `,"result":"…"`


class EventPartition(models.Model):
    """Has the events that these projects got in one stretch of time, so that retention can drop them at once."""

    project_pks = ArrayField(models.BigIntegerField())  # Empty once its drop has begun, which cannot be undone.
    since = models.DateTimeField()
    until = models.DateTimeField()
    sifted_to = models.BigIntegerField(default=0)  # No trace up to this key has an event here that must outlast it.

    @property
    def table(self) -> str:
        return f"monitor_eventrow_{self.pk:d}"
