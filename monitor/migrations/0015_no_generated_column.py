from django.db import migrations

_TRIGGER = """
CREATE TRIGGER report_update AFTER UPDATE ON monitor_trace FOR EACH ROW WHEN (
    (OLD.status, OLD.first_ts, OLD.first_event_at, OLD.environment, OLD.workflow, OLD.version, OLD.parent_trace_id)
    IS DISTINCT FROM
    (NEW.status, NEW.first_ts, NEW.first_event_at, NEW.environment, NEW.workflow, NEW.version, NEW.parent_trace_id)
) EXECUTE FUNCTION report_trace_changed()
"""
_DROP = "DROP TRIGGER report_update ON monitor_trace"


class Migration(migrations.Migration):
    dependencies = [("monitor", "0014_alert_leases")]

    operations = [
        migrations.RunSQL([_DROP, _TRIGGER], migrations.RunSQL.noop),
        migrations.RemoveField(model_name="trace", name="began_at"),
    ]
