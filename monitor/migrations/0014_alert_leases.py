import django.contrib.postgres.fields
import django.utils.timezone
from django.db import migrations, models

import monitor.models.alert


class Migration(migrations.Migration):
    dependencies = [
        ("monitor", "0013_rules"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="destination",
            name="busy_until",
        ),
        migrations.AddField(
            model_name="destination",
            name="leased_until",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="destination",
            name="next_try_at",
            field=models.DateTimeField(default=django.utils.timezone.now),
        ),
        migrations.AddField(
            model_name="destination",
            name="only_environments",
            field=models.BooleanField(default=False),
        ),
        migrations.AlterField(
            model_name="destination",
            name="environments",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), default=monitor.models.alert.not_production, size=None
            ),
        ),
    ]
