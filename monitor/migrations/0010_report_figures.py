import django.contrib.postgres.fields
import django.db.models.deletion
import django.db.models.functions.comparison
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0009_alerts"),
    ]

    operations = [
        migrations.CreateModel(
            name="MorningReport",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="ReportChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("trace_pk", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ReportDay",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("day", models.DateField(db_index=True)),
                ("timezone", models.TextField()),
                ("environment", models.TextField()),
                ("workflow", models.TextField()),
                ("version", models.TextField()),
                ("traces", models.BigIntegerField()),
                ("looping", models.BigIntegerField()),
                ("marked", models.BigIntegerField()),
                ("cap_hits", models.BigIntegerField()),
                ("halted", models.BigIntegerField()),
                ("running", models.BigIntegerField()),
                ("hung", models.BigIntegerField()),
                ("abandoned", models.BigIntegerField()),
                ("wasted_tokens", models.BigIntegerField()),
                ("wasted_usd", models.FloatField(null=True)),
                ("unpriced_tokens", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ReportRun",
            fields=[
                (
                    "trace",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        primary_key=True,
                        related_name="run",
                        serialize=False,
                        to="monitor.trace",
                    ),
                ),
                ("began_at", models.DateTimeField()),
                ("environment", models.TextField()),
                ("workflow", models.TextField()),
                ("version", models.TextField()),
                ("looping", models.BooleanField()),
                ("marked", models.BooleanField()),
                ("cap_hit", models.BooleanField()),
                ("halted", models.BooleanField()),
                ("running", models.BooleanField()),
                ("hung", models.BooleanField()),
                ("abandoned", models.BooleanField()),
                ("kind", models.TextField()),
                ("wasted_tokens", models.BigIntegerField()),
                ("wasted_usd", models.FloatField(null=True)),
                ("unpriced_tokens", models.BigIntegerField()),
                ("detect_seconds", models.FloatField(null=True)),
                ("react_seconds", models.FloatField(null=True)),
                ("halt_seconds", models.FloatField(null=True)),
                ("unstopped_since", models.DateTimeField(null=True)),
                ("findings", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                (
                    "incidents",
                    django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None),
                ),
                ("eventful", models.BooleanField()),
            ],
        ),
        migrations.AddField(
            model_name="trace",
            name="first_ts",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["first_event_at"], name="trace_first_event"),
        ),
        migrations.AddIndex(
            model_name="reportrun",
            index=models.Index(fields=["began_at"], name="run_began"),
        ),
        migrations.AddIndex(
            model_name="reportrun",
            index=models.Index(condition=models.Q(("eventful", True)), fields=["began_at"], name="run_eventful"),
        ),
        migrations.AddField(
            model_name="trace",
            name="began_at",
            field=models.GeneratedField(
                db_persist=True,
                expression=django.db.models.functions.comparison.Least("first_ts", "first_event_at"),
                output_field=models.DateTimeField(),
            ),
        ),
    ]
