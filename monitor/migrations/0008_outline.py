import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0007_login_attempts"),
    ]

    operations = [
        migrations.CreateModel(
            name="OutlineBlock",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace", "number", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("number", models.BigIntegerField()),
                ("steps", models.BinaryField()),
                ("calls", django.contrib.postgres.fields.ArrayField(base_field=models.BigIntegerField(), size=None)),
                ("inputs", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), size=None)),
                ("outputs", django.contrib.postgres.fields.ArrayField(base_field=models.IntegerField(), size=None)),
                ("context_window", models.IntegerField(null=True)),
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
            ],
            options={
                "db_table": "monitor_outline",
            },
        ),
    ]
