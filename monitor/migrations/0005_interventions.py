import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0004_board_and_audit"),
    ]

    operations = [
        migrations.CreateModel(
            name="BulkHalt",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("actor", models.TextField()),
                ("reason", models.TextField()),
                ("requested_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
        ),
        migrations.AddField(
            model_name="command",
            name="expires_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="command",
            name="steps_before",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="command",
            name="tokens_before",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="command",
            name="usd_before",
            field=models.FloatField(null=True),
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
            options={
                "indexes": [models.Index(fields=["until"], name="block_until")],
            },
        ),
        migrations.AddField(
            model_name="command",
            name="block",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="halts", to="monitor.block"
            ),
        ),
        migrations.AddIndex(
            model_name="command",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)), fields=["expires_at"], name="command_expiry"
            ),
        ),
        migrations.AddField(
            model_name="bulkhalt",
            name="traces",
            field=models.ManyToManyField(related_name="bulk_halts", to="monitor.trace"),
        ),
    ]
