"""Spares Postgres the log of most of the engine's states."""

from django.db import migrations, models

from monitor.migrations._locks import lock

_RECENT = """
ALTER TABLE monitor_recentstate SET UNLOGGED, SET (fillfactor = 50), ALTER state SET STORAGE EXTERNAL,
    ALTER state SET STATISTICS 0, ADD FOREIGN KEY (analysis_id) REFERENCES monitor_analysis ON DELETE CASCADE
"""


class Migration(migrations.Migration):
    dependencies = [("monitor", "0030_event_partitions")]

    operations = [
        migrations.CreateModel(
            "RecentState",
            [
                (
                    "analysis",
                    models.OneToOneField(
                        "monitor.analysis",
                        models.DO_NOTHING,
                        primary_key=True,
                        db_constraint=False,
                        related_name="+",
                        serialize=False,
                    ),
                ),
                ("state", models.BinaryField()),
            ],
        ),
        # Autovacuum gives way only to a longer wait than those of `lock`. This one holds up no reader or writer.
        migrations.RunSQL("LOCK monitor_analysis IN SHARE UPDATE EXCLUSIVE MODE", ""),
        lock("analysis"),
        migrations.RunSQL([_RECENT], ""),
    ]
