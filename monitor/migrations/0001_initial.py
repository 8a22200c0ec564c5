import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Trace",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("trace_id", models.TextField(unique=True)),
                ("workflow", models.TextField(db_default="")),
                ("version", models.TextField(db_default="")),
                ("environment", models.TextField(db_default="")),
                ("session_id", models.TextField(db_default="")),
                ("parent_trace_id", models.TextField(db_default="")),
                ("framework", models.TextField(db_default="")),
                ("max_steps", models.BigIntegerField(null=True)),
                ("metadata", models.JSONField(null=True)),
                (
                    "client_ids",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), db_default=[], size=None),
                ),
                ("status", models.TextField(db_default="running")),
                ("error", models.TextField(db_default="")),
                ("waits", models.JSONField(db_default=models.Value([], models.JSONField()))),
                ("first_event_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("last_event_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("ended_at", models.DateTimeField(null=True)),
                ("events", models.BigIntegerField(db_default=0)),
                ("steps", models.BigIntegerField(db_default=0)),
                ("tool_calls", models.BigIntegerField(db_default=0)),
                ("llm_calls", models.BigIntegerField(db_default=0)),
                ("input_tokens", models.BigIntegerField(db_default=0)),
                ("output_tokens", models.BigIntegerField(db_default=0)),
                ("cost_usd", models.FloatField(null=True)),
                ("unpriced_calls", models.BigIntegerField(db_default=0)),
                ("dropped_events", models.BigIntegerField(db_default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Backlog",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("until", models.BigIntegerField()),
                ("since", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Client",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("host", models.TextField()),
                ("pid", models.BigIntegerField(null=True)),
                ("polled_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Command",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "action",
                    models.TextField(
                        choices=[("halt", "Halt"), ("pause", "Pause"), ("resume", "Resume"), ("steer", "Steer")]
                    ),
                ),
                ("text", models.TextField()),
                ("actor", models.TextField()),
                ("inherited", models.BooleanField(db_default=False)),
                ("requested_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("delivered_at", models.DateTimeField(null=True)),
                ("stopped_at", models.DateTimeField(null=True)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Finding",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.BigIntegerField()),
                ("kind", models.TextField()),
                ("level", models.TextField()),
                ("index", models.BigIntegerField()),
                ("onset", models.BigIntegerField()),
                ("recovered_at", models.BigIntegerField(null=True)),
                ("evidence", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                ("summary", models.TextField()),
                ("cause", models.TextField()),
                ("fix", models.TextField()),
                ("cycle", models.JSONField()),
                ("repeats", models.BigIntegerField()),
                ("error_class", models.TextField()),
                ("wasted_tokens", models.BigIntegerField()),
                ("wasted_usd", models.FloatField(null=True)),
                ("found_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "ordering": ["index", "id"],
            },
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("kind", models.TextField(choices=[("agent", "Agent"), ("operator", "Operator")])),
                ("digest", models.TextField(unique=True)),
                ("hint", models.TextField()),
                ("created_by", models.TextField()),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("revoked_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Pulse",
            fields=[
                ("part", models.TextField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="StoredEvent",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace", "position", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="stored",
                        to="monitor.trace",
                    ),
                ),
                ("position", models.BigIntegerField()),
                ("id_hash", models.UUIDField(null=True)),
                ("received_at", models.DateTimeField()),
                ("kind", models.TextField()),
                ("body", models.TextField()),
            ],
            options={
                "db_table": "monitor_event",
            },
        ),
        migrations.CreateModel(
            name="Analysis",
            fields=[
                (
                    "trace",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="analysis",
                        serialize=False,
                        to="monitor.trace",
                    ),
                ),
                ("cursor", models.BigIntegerField(db_default=0)),
                ("state", models.BinaryField(db_default=b"")),
                ("graph", models.TextField(db_default="")),
            ],
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["workflow", "-id"], name="trace_workflow"),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["status", "-id"], name="trace_status"),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("ended_at__isnull", False)), fields=["ended_at"], name="trace_ended"
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("parent_trace_id", ""), _negated=True),
                fields=["parent_trace_id"],
                name="trace_parent",
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=django.contrib.postgres.indexes.GinIndex(
                condition=models.Q(("status__in", ("running", "abandoned"))),
                fastupdate=False,
                fields=["client_ids"],
                name="trace_clients",
            ),
        ),
        migrations.AddField(
            model_name="backlog",
            name="trace",
            field=models.ForeignKey(
                db_constraint=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="backlog",
                to="monitor.trace",
            ),
        ),
        migrations.AddField(
            model_name="command",
            name="lifted_by",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="lifts", to="monitor.command"
            ),
        ),
        migrations.AddField(
            model_name="command",
            name="trace",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="commands", to="monitor.trace"
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="trace",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="findings", to="monitor.trace"
            ),
        ),
        migrations.AddConstraint(
            model_name="command",
            constraint=models.UniqueConstraint(
                condition=models.Q(("action__in", ["halt", "pause"]), ("lifted_by__isnull", True)),
                fields=("trace", "action"),
                name="command_in_force_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="finding",
            constraint=models.UniqueConstraint(fields=("trace", "key"), name="finding_once"),
        ),
        migrations.AddConstraint(
            model_name="storedevent",
            constraint=models.UniqueConstraint(
                condition=models.Q(("id_hash__isnull", False)), fields=("trace", "id_hash"), name="event_once"
            ),
        ),
        # Room in each page lets Postgres update these rows in place, without touching their indexes.
        migrations.RunSQL(
            ["ALTER TABLE monitor_trace SET (fillfactor = 70)", "ALTER TABLE monitor_analysis SET (fillfactor = 70)"],
            migrations.RunSQL.noop,
        ),
    ]
