import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0003_otlp"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="finding",
            name="dismissed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="trace",
            name="burn",
            field=models.JSONField(db_default=models.Value([], models.JSONField())),
        ),
        migrations.AddField(
            model_name="trace",
            name="names",
            field=models.TextField(db_default=""),
        ),
        migrations.AddField(
            model_name="trace",
            name="prompt_hash",
            field=models.TextField(db_default=""),
        ),
        migrations.AddIndex(
            model_name="trace",
            index=models.Index(
                condition=models.Q(("session_id", ""), _negated=True), fields=["session_id"], name="trace_session"
            ),
        ),
    ]
