import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0012_baselines"),
    ]

    operations = [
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
                (
                    "backtest",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="hits", to="monitor.backtest"
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="monitor.trace"
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="backtest",
            name="rule",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="backtest", to="monitor.rule"
            ),
        ),
        migrations.CreateModel(
            name="Milestone",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.BigIntegerField()),
                ("level", models.TextField()),
                ("kind", models.TextField()),
                ("position", models.BigIntegerField()),
                (
                    "trace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="milestones",
                        to="monitor.trace",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("trace", "key", "level", "kind"), name="milestone_once")
                ],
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
                (
                    "command",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="decision",
                        to="monitor.command",
                    ),
                ),
                (
                    "trace",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="monitor.trace"
                    ),
                ),
                (
                    "rule",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="decisions", to="monitor.rule"
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(condition=models.Q(("outcome", "due")), fields=["id"], name="decision_due"),
                    models.Index(
                        condition=models.Q(("action", "halt"), ("outcome", "done")),
                        fields=["done_at"],
                        name="decision_halted",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("outcome__in", ["due", "done", "needless"])),
                        fields=("rule", "trace", "action"),
                        name="decision_once",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("outcome", "dry_run")),
                        fields=("rule", "revision", "trace", "action"),
                        name="dry_run_once",
                    ),
                ],
            },
        ),
    ]
