from django.db import migrations

_FILL = "INSERT INTO monitor_expiry (trace_pk, at) SELECT id, first_event_at FROM monitor_trace"


class Migration(migrations.Migration):
    dependencies = [("monitor", "0021_restore_expiry")]

    operations = [migrations.RunSQL(_FILL, migrations.RunSQL.noop)]
