import uuid

import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.db.models.functions.datetime
import django.utils.timezone
from django.db import migrations, models

import monitor.models.alert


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
                ("names", models.TextField(db_default="")),
                ("prompt_hash", models.TextField(db_default="")),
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
                ("first_ts", models.DateTimeField(null=True)),
                ("lost_since", models.DateTimeField(null=True)),
                ("erased_at", models.DateTimeField(null=True)),
                ("events", models.BigIntegerField(db_default=0)),
                ("steps", models.BigIntegerField(db_default=0)),
                ("tool_calls", models.BigIntegerField(db_default=0)),
                ("llm_calls", models.BigIntegerField(db_default=0)),
                ("input_tokens", models.BigIntegerField(db_default=0)),
                ("output_tokens", models.BigIntegerField(db_default=0)),
                ("cost_usd", models.FloatField(null=True)),
                ("unpriced_calls", models.BigIntegerField(db_default=0)),
                ("dropped_events", models.BigIntegerField(db_default=0)),
                ("burn", models.JSONField(db_default=models.Value([], models.JSONField()))),
                ("otlp_only", models.BooleanField(db_default=False)),
                ("attributes_dropped", models.BooleanField(db_default=False)),
                ("span_memory", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "incident_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                (
                    "open_ids",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.BigIntegerField(), default=list, size=None
                    ),
                ),
                ("is_urgent", models.BooleanField()),
                ("message", models.JSONField()),
                ("told_at", models.DateTimeField()),
                ("has_news", models.BooleanField(default=False)),
                ("is_recalled", models.BooleanField(db_default=False, default=False)),
                ("sent_with", models.JSONField(null=True)),
                ("resolved_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("actor", models.TextField()),
                ("action", models.TextField()),
                ("subject", models.TextField()),
                ("why", models.TextField()),
                ("link", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Automation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("is_on", models.BooleanField(default=True)),
                ("switched_at", models.DateTimeField(null=True)),
                ("switched_by", models.TextField(default="")),
                ("halts_per_minute", models.IntegerField(default=10)),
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
            name="Backtest",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("revision", models.IntegerField()),
                ("terms", models.JSONField()),
                ("days", models.IntegerField()),
                ("started_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
                ("failed", models.BooleanField(default=False)),
                ("total", models.BigIntegerField()),
                ("checked", models.BigIntegerField(default=0)),
                ("cursor", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="BacktestHit",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("action", models.TextField()),
                ("finding_key", models.BigIntegerField(null=True)),
                ("position", models.BigIntegerField(null=True)),
                ("steps", models.BigIntegerField(null=True)),
                ("tokens", models.BigIntegerField(null=True)),
                ("usd", models.FloatField(null=True)),
                ("unpriced", models.BigIntegerField(null=True)),
            ],
            options={
                "abstract": False,
            },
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
        ),
        migrations.CreateModel(
            name="Block",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow", models.TextField()),
                ("version", models.TextField()),
                ("environment", models.TextField()),
                ("reason", models.TextField()),
                ("actor", models.TextField()),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("until", models.DateTimeField()),
                ("lifted_at", models.DateTimeField(null=True)),
                ("lifted_by", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="BulkHalt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("actor", models.TextField()),
                ("reason", models.TextField()),
                ("requested_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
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
                ("expires_at", models.DateTimeField(null=True)),
                ("steps_before", models.BigIntegerField(null=True)),
                ("tokens_before", models.BigIntegerField(null=True)),
                ("usd_before", models.FloatField(null=True)),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Decision",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("action", models.TextField()),
                ("finding_key", models.BigIntegerField(null=True)),
                ("position", models.BigIntegerField(null=True)),
                ("steps", models.BigIntegerField(null=True)),
                ("tokens", models.BigIntegerField(null=True)),
                ("usd", models.FloatField(null=True)),
                ("unpriced", models.BigIntegerField(null=True)),
                ("revision", models.IntegerField()),
                (
                    "outcome",
                    models.TextField(
                        choices=[
                            ("dry_run", "Dry Run"),
                            ("due", "Due"),
                            ("done", "Done"),
                            ("needless", "Needless"),
                            ("lapsed", "Lapsed"),
                        ]
                    ),
                ),
                ("why", models.TextField()),
                ("decided_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("done_at", models.DateTimeField(null=True)),
                ("watch", models.JSONField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.TextField(default=uuid.uuid4)),
                ("message", models.JSONField()),
                (
                    "state",
                    models.TextField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                            ("dropped", "Dropped"),
                        ],
                        default="waiting",
                    ),
                ),
                ("queued_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("attempts", models.IntegerField(default=0)),
                ("next_try_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("failure", models.TextField(default="")),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Destination",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.TextField()),
                (
                    "kind",
                    models.TextField(
                        choices=[
                            ("slack", "Slack"),
                            ("pagerduty", "PagerDuty"),
                            ("webhook", "Webhook"),
                            ("email", "Email"),
                            ("apprise", "Apprise"),
                        ]
                    ),
                ),
                ("settings", models.JSONField(default=dict)),
                (
                    "level",
                    models.TextField(
                        choices=[("urgent", "Urgent incidents"), ("all", "Every incident"), ("none", "No incidents")],
                        default="urgent",
                    ),
                ),
                (
                    "workflows",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                (
                    "environments",
                    django.contrib.postgres.fields.ArrayField(
                        base_field=models.TextField(), default=monitor.models.alert.not_production, size=None
                    ),
                ),
                ("only_environments", models.BooleanField(default=False)),
                ("gets_report", models.BooleanField(default=False)),
                ("is_paused", models.BooleanField(default=False)),
                ("listens_since", models.DateTimeField(default=django.utils.timezone.now)),
                ("leased_until", models.DateTimeField(null=True)),
                ("next_try_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("last_sent_at", models.DateTimeField(null=True)),
                ("last_failed_at", models.DateTimeField(null=True)),
                ("last_failure", models.TextField(default="")),
            ],
            options={
                "ordering": ["name", "id"],
            },
        ),
        migrations.CreateModel(
            name="Expiry",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("trace_pk", models.BigIntegerField()),
                ("at", models.DateTimeField(db_index=True)),
                ("position", models.BigIntegerField(db_default=0)),
            ],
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
                ("hung_tool", models.TextField(db_default="")),
                ("repeats", models.BigIntegerField()),
                ("error_class", models.TextField()),
                ("wasted_tokens", models.BigIntegerField()),
                ("wasted_usd", models.FloatField(null=True)),
                ("dismissed_at", models.DateTimeField(null=True)),
                ("dismissed_by", models.TextField(db_default="")),
                ("dismissed_why", models.TextField(db_default="")),
                ("by_silence", models.BooleanField(db_default=False)),
                ("found_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("seen_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "ordering": ["index", "id"],
            },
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
                ("reason", models.TextField(db_default="", default="")),
                ("reading", models.JSONField(null=True)),
                ("counted_from", models.DateTimeField(null=True)),
                ("spent_tokens", models.BigIntegerField(db_default=0, default=0)),
                ("spent_usd", models.FloatField(null=True)),
            ],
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
            ],
            options={
                "ordering": ["id"],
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
            name="Listening",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("since", models.DateTimeField()),
                ("until", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="LoginAttempt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True)),
                ("name", models.TextField()),
                ("address", models.TextField()),
                ("browser", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Milestone",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.BigIntegerField()),
                ("level", models.TextField()),
                ("kind", models.TextField()),
                ("position", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="MorningReport",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="OutlineBlock",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outline",
                        to="monitor.trace",
                    ),
                ),
                ("number", models.BigIntegerField()),
                ("steps", models.BinaryField()),
                ("calls", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                ("inputs", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), size=None)),
                ("outputs", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), size=None)),
                ("context_window", models.IntegerField(null=True)),
            ],
            options={
                "db_table": "monitor_outline",
            },
        ),
        migrations.CreateModel(
            name="Pulse",
            fields=[
                ("part", models.TextField(primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
                ("note", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="Recount",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("events", models.BigIntegerField(db_default=-1)),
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
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("workflow", models.TextField()),
                ("environment", models.TextField()),
                ("trigger", models.TextField()),
                ("kind", models.TextField()),
                ("usd", models.FloatField(null=True)),
                ("steps", models.BigIntegerField(null=True)),
                ("action", models.TextField()),
                ("text", models.TextField()),
                ("grace", models.BigIntegerField(null=True)),
                ("revision", models.IntegerField(default=1)),
                (
                    "mode",
                    models.TextField(
                        choices=[("dry_run", "Dry run"), ("enforced", "Enforced"), ("off", "Off")], default="dry_run"
                    ),
                ),
                ("changed_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("changed_by", models.TextField()),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="SetAside",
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
                        related_name="set_aside",
                        to="monitor.trace",
                    ),
                ),
                ("position", models.BigIntegerField()),
                (
                    "stage",
                    models.TextField(
                        choices=[
                            ("reading", "Reading it"),
                            ("detector", "A detector"),
                            ("outline", "The outline"),
                            ("turn", "The worker"),
                            ("rule", "A rule"),
                        ]
                    ),
                ),
                ("error_class", models.TextField()),
                ("at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now(), db_index=True)),
            ],
            options={
                "db_table": "monitor_set_aside",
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
            name="TraceHour",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace", "hour", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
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
            ],
        ),
        migrations.CreateModel(
            name="Workflow",
            fields=[
                ("name", models.TextField(primary_key=True, serialize=False)),
                (
                    "sensitivity",
                    models.TextField(
                        choices=[("low", "Low"), ("normal", "Normal"), ("high", "High")], default="normal"
                    ),
                ),
                (
                    "polling_tools",
                    django.contrib.postgres.fields.ArrayField(base_field=models.TextField(), default=list, size=None),
                ),
                ("budget_multiple", models.FloatField(default=3.0, null=True)),
                ("spend_limit", models.FloatField(null=True)),
                ("tool_call", models.DurationField(null=True)),
                ("model_call", models.DurationField(null=True)),
                ("person", models.DurationField(null=True)),
                ("heartbeat", models.DurationField(null=True)),
                ("silence", models.DurationField(null=True)),
            ],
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
                ("is_rebuilding", models.BooleanField(db_default=False)),
                ("graph", models.TextField(db_default="")),
                ("advanced_at", models.DateTimeField(null=True)),
                ("leased_until", models.DateTimeField(null=True)),
                ("wants_model", models.BooleanField(db_default=False)),
                ("strikes", models.IntegerField(db_default=0)),
                ("stepped", models.IntegerField(db_default=0)),
                ("failure", models.TextField(db_default="")),
            ],
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "trace",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        serialize=False,
                        to="monitor.trace",
                    ),
                ),
                ("at", models.DateTimeField()),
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
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["workflow", "-id"], name="trace_workflow"),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("session_id", ""), _negated=True), fields=["session_id"], name="trace_session"
            ),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["status", "-id"], name="trace_status"),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(fields=["first_event_at"], name="trace_first_event"),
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
            model_name="backtesthit",
            name="backtest",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="hits", to="monitor.backtest"
            ),
        ),
        migrations.AddField(
            model_name="backtesthit",
            name="trace",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="monitor.trace"),
        ),
        migrations.AddConstraint(
            model_name="baseline",
            constraint=models.UniqueConstraint(fields=("workflow", "environment"), name="baseline_once"),
        ),
        migrations.AddIndex(
            model_name="block",
            index=models.Index(fields=["until"], name="block_until"),
        ),
        migrations.AddField(
            model_name="bulkhalt",
            name="traces",
            field=models.ManyToManyField(related_name="bulk_halts", to="monitor.trace"),
        ),
        migrations.AddField(
            model_name="command",
            name="block",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="halts", to="monitor.block"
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
            model_name="decision",
            name="command",
            field=models.OneToOneField(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="decision", to="monitor.command"
            ),
        ),
        migrations.AddField(
            model_name="decision",
            name="trace",
            field=models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, related_name="+", to="monitor.trace"),
        ),
        migrations.AddField(
            model_name="delivery",
            name="alert",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="monitor.alert"
            ),
        ),
        migrations.AddConstraint(
            model_name="destination",
            constraint=models.CheckConstraint(
                condition=models.Q(("gets_report", True), ("kind", "pagerduty"), _negated=True),
                name="report_pages_nobody",
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="destination",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="deliveries",
                to="monitor.destination",
            ),
        ),
        migrations.AddField(
            model_name="alert",
            name="destination",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="alerts", to="monitor.destination"
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="trace",
            field=models.ForeignKey(
                db_index=False, on_delete=django.db.models.deletion.CASCADE, related_name="findings", to="monitor.trace"
            ),
        ),
        migrations.AddIndex(
            model_name="incident",
            index=models.Index(fields=["resolved_at"], name="incident_resolved"),
        ),
        migrations.AddField(
            model_name="finding",
            name="incident",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="findings", to="monitor.incident"
            ),
        ),
        migrations.AddField(
            model_name="incidentchange",
            name="incident",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="changes", to="monitor.incident"
            ),
        ),
        migrations.AddField(
            model_name="milestone",
            name="trace",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="milestones",
                to="monitor.trace",
            ),
        ),
        migrations.AddField(
            model_name="recount",
            name="trace",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="monitor.trace",
            ),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(fields=["hour"], name="rollup_hour"),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(fields=("workflow", "environment", "hour"), name="rollup_once"),
        ),
        migrations.AddField(
            model_name="decision",
            name="rule",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="decisions", to="monitor.rule"
            ),
        ),
        migrations.AddField(
            model_name="backtest",
            name="rule",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="backtest", to="monitor.rule"
            ),
        ),
        migrations.AddConstraint(
            model_name="silence",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None)), fields=("key",), name="silence_once"
            ),
        ),
        migrations.AddField(
            model_name="finding",
            name="silence",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="findings", to="monitor.silence"
            ),
        ),
        migrations.AddIndex(
            model_name="reportrun",
            index=models.Index(fields=["began_at"], name="run_began"),
        ),
        migrations.AddIndex(
            model_name="reportrun",
            index=models.Index(condition=models.Q(("eventful", True)), fields=["began_at"], name="run_eventful"),
        ),
        migrations.AddIndex(
            model_name="command",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)), fields=["expires_at"], name="command_expiry"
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
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("state", "waiting")), fields=["destination", "id"], name="delivery_waiting"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["ended_at"], name="delivery_ended"),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(fields=("destination", "key"), name="delivery_once"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["resolved_at"], name="alert_resolved"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=django.contrib.postgres.indexes.GinIndex(fields=["incident_ids"], name="alert_incidents"),
        ),
        migrations.AddConstraint(
            model_name="milestone",
            constraint=models.UniqueConstraint(fields=("trace", "key", "level", "kind"), name="milestone_once"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(condition=models.Q(("outcome", "due")), fields=["id"], name="decision_due"),
        ),
        migrations.AddIndex(
            model_name="decision",
            index=models.Index(
                condition=models.Q(("action", "halt"), ("outcome", "done")), fields=["done_at"], name="decision_halted"
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                condition=models.Q(("outcome__in", ["due", "done", "needless"])),
                fields=("rule", "trace", "action"),
                name="decision_once",
            ),
        ),
        migrations.AddConstraint(
            model_name="decision",
            constraint=models.UniqueConstraint(
                condition=models.Q(("outcome", "dry_run")),
                fields=("rule", "revision", "trace", "action"),
                name="dry_run_once",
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
        migrations.AddIndex(
            model_name="tracehour",
            index=models.Index(fields=["workflow", "environment", "hour"], name="trace_hour_rollup"),
        ),
    ]
