import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0005_interventions"),
    ]

    operations = [
        migrations.AddField(
            model_name="finding",
            name="by_silence",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="finding",
            name="dismissed_by",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="finding",
            name="dismissed_why",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="finding",
            name="hung_tool",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="finding",
            name="seen_at",
            field=models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
        ),
        migrations.CreateModel(
            name="Incident",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField(unique=True)),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("kind", models.TextField()),
                ("agents", models.JSONField(default=list)),
                ("tools", models.JSONField(default=list)),
                ("error_class", models.TextField()),
                ("title", models.TextField()),
                ("severity", models.TextField(choices=[("critical", "Critical"), ("warning", "Warning")])),
                ("began_with", models.JSONField(null=True)),
                ("first_seen_at", models.DateTimeField()),
                ("last_seen_at", models.DateTimeField()),
                ("opened_at", models.DateTimeField()),
                ("taken_by", models.TextField()),
                ("snoozed_until", models.DateTimeField(null=True)),
                ("resolved_at", models.DateTimeField(null=True)),
                ("resolved_by", models.TextField()),
            ],
            options={
                "indexes": [models.Index(fields=["resolved_at"], name="incident_resolved")],
            },
        ),
        migrations.AddField(
            model_name="finding",
            name="incident",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="findings", to="monitor.incident"
            ),
        ),
        migrations.CreateModel(
            name="IncidentChange",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField()),
                (
                    "action",
                    models.TextField(
                        choices=[
                            ("opened", "Opened"),
                            ("reopened", "Reopened"),
                            ("escalated", "Escalated"),
                            ("taken", "Taken"),
                            ("released", "Released"),
                            ("snoozed", "Snoozed"),
                            ("woken", "Woken"),
                            ("resolved", "Resolved"),
                        ]
                    ),
                ),
                ("actor", models.TextField()),
                ("note", models.TextField()),
                ("until", models.DateTimeField(null=True)),
                (
                    "incident",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="changes", to="monitor.incident"
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Silence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField()),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("title", models.TextField()),
                ("actor", models.TextField()),
                ("why", models.TextField()),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("ended_at", None)), fields=("key",), name="silence_once"
                    )
                ],
            },
        ),
        migrations.AddField(
            model_name="finding",
            name="silence",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="findings", to="monitor.silence"
            ),
        ),
    ]
