from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("monitor", "0002_liveness_and_workflows")]

    operations = [
        migrations.AddField(model_name="trace", name="otlp_only", field=models.BooleanField(db_default=False)),
        migrations.AddField(model_name="trace", name="attributes_dropped", field=models.BooleanField(db_default=False)),
        migrations.AddField(model_name="trace", name="span_memory", field=models.TextField(db_default="")),
    ]
