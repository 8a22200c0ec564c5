import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0011_report_triggers"),
    ]

    operations = [
        migrations.AddField(
            model_name="incident",
            name="counted_from",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="reading",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="incident",
            name="reason",
            field=models.TextField(db_default="", default=""),
        ),
        migrations.AddField(
            model_name="incident",
            name="spent_tokens",
            field=models.BigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="incident",
            name="spent_usd",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="workflow",
            name="budget_multiple",
            field=models.FloatField(default=3.0, null=True),
        ),
        migrations.AddField(
            model_name="workflow",
            name="spend_limit",
            field=models.FloatField(null=True),
        ),
        migrations.CreateModel(
            name="Baseline",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("normal", models.JSONField(null=True)),
                ("usual_tokens", models.BigIntegerField(null=True)),
                ("memory", models.JSONField(default=dict)),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("workflow", "environment"), name="baseline_once")],
            },
        ),
        migrations.CreateModel(
            name="Recount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("events", models.BigIntegerField(db_default=-1)),
                (
                    "trace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="monitor.trace",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("hour", models.DateTimeField()),
                ("traces", models.BigIntegerField(default=0)),
                ("loops", models.BigIntegerField(default=0)),
                ("ended", models.BigIntegerField(default=0)),
                ("completions", models.BigIntegerField(default=0)),
                ("cap_hits", models.BigIntegerField(default=0)),
                ("tokens", models.BigIntegerField(default=0)),
                ("cost_usd", models.FloatField(null=True)),
                (
                    "starts",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("sizes", models.JSONField(default=list)),
                ("durations", models.JSONField(default=list)),
                ("last_event_at", models.DateTimeField(null=True)),
                ("last_completed_at", models.DateTimeField(null=True)),
            ],
            options={
                "indexes": [models.Index(fields=["hour"], name="rollup_hour")],
                "constraints": [
                    models.UniqueConstraint(fields=("workflow", "environment", "hour"), name="rollup_once")
                ],
            },
        ),
        migrations.CreateModel(
            name="TraceHour",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace", "hour", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("hour", models.DateTimeField()),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("events", models.BigIntegerField()),
                ("tokens", models.BigIntegerField()),
                ("cost_usd", models.FloatField(null=True)),
                ("last_event_at", models.DateTimeField()),
                ("start_slot", models.SmallIntegerField(null=True)),
                ("looped", models.BooleanField()),
                ("status", models.TextField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("size", models.SmallIntegerField(null=True)),
                ("duration", models.SmallIntegerField(null=True)),
                (
                    "trace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="hours",
                        to="monitor.trace",
                    ),
                ),
            ],
            options={
                "indexes": [models.Index(fields=["workflow", "environment", "hour"], name="trace_hour_rollup")],
            },
        ),
    ]
