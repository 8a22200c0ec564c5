"""The new columns of the events have constant defaults, so no row is read or written."""

import django.contrib.postgres.fields
from django.db import migrations, models

from monitor.migrations._locks import lock

_COLUMNS = """
ALTER TABLE monitor_event ADD part integer NOT NULL DEFAULT 0, ADD texts uuid[],
    ADD CONSTRAINT in_part_0 CHECK (part = 0) NOT VALID
"""
_STORAGE = """
ALTER TABLE monitor_sharedtext SET (fillfactor = 70), ALTER trace_id SET (n_distinct = -0.5);
DO $$ BEGIN
    ALTER TABLE monitor_sharedtext ALTER member SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
"""


class Migration(migrations.Migration):
    dependencies = [("monitor", "0028_finding_retention")]

    operations = [
        migrations.CreateModel(
            "EventPartition",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("project_pks", django.contrib.postgres.fields.ArrayField(models.BigIntegerField())),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("sifted_to", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            "SharedText",
            [
                ("pk", models.CompositePrimaryKey("trace", "digest", primary_key=True, serialize=False)),
                (
                    "trace",
                    models.ForeignKey(
                        "monitor.trace", models.CASCADE, related_name="+", db_index=False, db_constraint=False
                    ),
                ),
                ("digest", models.UUIDField()),
                ("last_position", models.BigIntegerField()),
                ("member", models.TextField()),
            ],
        ),
        migrations.RunSQL([_STORAGE], ""),
        # Autovacuum gives way only to a longer wait than those of `lock`. This one holds up no reader or writer.
        migrations.RunSQL("LOCK monitor_event IN SHARE UPDATE EXCLUSIVE MODE", ""),
        lock("event"),
        migrations.RunSQL([_COLUMNS], "ALTER TABLE monitor_event DROP part, DROP texts"),
    ]
