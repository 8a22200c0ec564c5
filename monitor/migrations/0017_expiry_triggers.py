from django.db import migrations

# A trace leaves the queue only after a day or more without an event, so half a day leaves room for clocks and commits.
_CREATE = """
CREATE FUNCTION expiry_queue() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO monitor_expiry (trace_pk, at) VALUES (NEW.id, NEW.first_event_at);
    RETURN NULL;
END $$;

CREATE TRIGGER expiry_insert AFTER INSERT ON monitor_trace FOR EACH ROW EXECUTE FUNCTION expiry_queue();
CREATE TRIGGER expiry_update AFTER UPDATE ON monitor_trace FOR EACH ROW WHEN (
    NEW.last_event_at - OLD.last_event_at > interval '12 hours' OR NEW.first_event_at < OLD.first_event_at
) EXECUTE FUNCTION expiry_queue();

INSERT INTO monitor_expiry (trace_pk, at) SELECT id, first_event_at FROM monitor_trace;
"""
_DROP = "DROP FUNCTION expiry_queue CASCADE"


class Migration(migrations.Migration):
    dependencies = [("monitor", "0016_expiry")]

    operations = [migrations.RunSQL([_CREATE], _DROP)]
