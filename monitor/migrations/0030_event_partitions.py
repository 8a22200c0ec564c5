"""The events' table becomes partition 0 of a new one, and a view takes its name. No row is moved."""

import django.contrib.postgres.fields
from django.db import migrations, models

from monitor.migrations._locks import lock

# Each text is looked up by its whole key. With `= ANY`, Postgres 15 reads all of a trace's texts for each event.
# None is left for expired events that a restore has brought back, until the drop of their partition is finished.
_PARTITION = """
ALTER TABLE monitor_event RENAME TO monitor_eventrow_0;
CREATE TABLE monitor_eventrow (LIKE monitor_eventrow_0 INCLUDING DEFAULTS) PARTITION BY LIST (part);
ALTER TABLE monitor_eventrow ATTACH PARTITION monitor_eventrow_0 FOR VALUES IN (0);
ALTER TABLE monitor_eventrow_0 DROP CONSTRAINT IF EXISTS in_part_0;

CREATE VIEW monitor_event AS
SELECT trace_id, position, id_hash, received_at, kind, CASE WHEN texts IS NULL THEN body ELSE left(body, -1) || (
    SELECT coalesce(
        string_agg((SELECT member FROM monitor_sharedtext WHERE trace_id = e.trace_id AND digest = one), ''), ''
    ) FROM unnest(texts) one
) || '}' END AS body FROM monitor_eventrow e;
"""
_JOIN = """
UPDATE monitor_eventrow e SET part = 0, texts = NULL, body = (
    SELECT body FROM monitor_event WHERE trace_id = e.trace_id AND position = e.position
) WHERE part <> 0 OR texts IS NOT NULL;
DELETE FROM monitor_sharedtext;
DELETE FROM monitor_eventpartition;
ALTER TABLE monitor_eventrow DETACH PARTITION monitor_eventrow_0;
DROP TABLE monitor_eventrow CASCADE;
ALTER TABLE monitor_eventrow_0 RENAME TO monitor_event;
ALTER TABLE monitor_event ADD CONSTRAINT in_part_0 CHECK (part = 0) NOT VALID;
"""


class Migration(migrations.Migration):
    dependencies = [("monitor", "0029_shared_texts")]

    operations = [
        # This reads every row, beside ingest. Attaching the table would do so under its lock.
        migrations.RunSQL("ALTER TABLE monitor_event VALIDATE CONSTRAINT in_part_0", ""),
        lock("event"),
        migrations.RunSQL(
            [_PARTITION],
            [_JOIN],
            [
                migrations.RemoveConstraint("storedevent", "event_once"),
                migrations.AlterModelOptions("storedevent", {"managed": False}),
                migrations.CreateModel(
                    "EventRow",
                    [
                        ("pk", models.CompositePrimaryKey("trace", "position", primary_key=True, serialize=False)),
                        (
                            "trace",
                            models.ForeignKey(
                                "monitor.trace", models.CASCADE, related_name="+", db_index=False, db_constraint=False
                            ),
                        ),
                        ("position", models.BigIntegerField()),
                        ("id_hash", models.UUIDField(null=True)),
                        ("received_at", models.DateTimeField()),
                        ("kind", models.TextField()),
                        ("body", models.TextField()),
                        ("part", models.IntegerField(db_default=0)),
                        ("texts", django.contrib.postgres.fields.ArrayField(models.UUIDField(), null=True)),
                    ],
                ),
            ],
        ),
    ]
