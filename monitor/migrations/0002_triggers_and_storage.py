"""What Django's models cannot say."""

from django.db import migrations

# The WHEN clauses keep the usual update, which only moves a trace's totals, from calling a function at all.
_REPORT = """
CREATE FUNCTION report_trace_changed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO monitor_reportchange (trace_pk) VALUES (NEW.id);
    RETURN NULL;
END $$;

CREATE FUNCTION report_trace_removed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO monitor_reportchange (trace_pk)
    SELECT OLD.id
    UNION ALL SELECT id FROM monitor_trace WHERE trace_id = OLD.parent_trace_id
    UNION ALL SELECT id FROM monitor_trace WHERE parent_trace_id = OLD.trace_id AND NOT parent_trace_id = '';
    RETURN NULL;
END $$;

CREATE FUNCTION report_part_changed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO monitor_reportchange (trace_pk) VALUES (coalesce(NEW.trace_id, OLD.trace_id));
    RETURN NULL;
END $$;

CREATE TRIGGER report_insert AFTER INSERT ON monitor_trace FOR EACH ROW EXECUTE FUNCTION report_trace_changed();
CREATE TRIGGER report_delete AFTER DELETE ON monitor_trace FOR EACH ROW EXECUTE FUNCTION report_trace_removed();
CREATE TRIGGER report_update AFTER UPDATE ON monitor_trace FOR EACH ROW WHEN (
    (OLD.status, OLD.first_ts, OLD.first_event_at, OLD.environment, OLD.workflow, OLD.version, OLD.parent_trace_id)
    IS DISTINCT FROM
    (NEW.status, NEW.first_ts, NEW.first_event_at, NEW.environment, NEW.workflow, NEW.version, NEW.parent_trace_id)
) EXECUTE FUNCTION report_trace_changed();
CREATE TRIGGER report_change AFTER INSERT OR UPDATE OR DELETE ON monitor_finding
    FOR EACH ROW EXECUTE FUNCTION report_part_changed();
CREATE TRIGGER report_change AFTER INSERT OR UPDATE OF requested_at, stopped_at OR DELETE ON monitor_command
    FOR EACH ROW EXECUTE FUNCTION report_part_changed();
"""

# A trace leaves the queue only after a day or more without an event, so half a day leaves room for clocks and commits.
_EXPIRY = """
CREATE FUNCTION expiry_queue() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO monitor_expiry (trace_pk, at) VALUES (NEW.id, NEW.first_event_at);
    RETURN NULL;
END $$;

CREATE TRIGGER expiry_insert AFTER INSERT ON monitor_trace FOR EACH ROW EXECUTE FUNCTION expiry_queue();
CREATE TRIGGER expiry_update AFTER UPDATE ON monitor_trace FOR EACH ROW WHEN (
    NEW.last_event_at - OLD.last_event_at > interval '12 hours' OR NEW.first_event_at < OLD.first_event_at
) EXECUTE FUNCTION expiry_queue();
"""

_STORAGE = """
-- Room in each page lets Postgres update these rows in place, without touching their indexes.
ALTER TABLE monitor_trace SET (fillfactor = 70);
ALTER TABLE monitor_analysis SET (fillfactor = 70);

-- The state is mostly hashes. Trying to compress it takes longer than writing it.
ALTER TABLE monitor_analysis ALTER state SET STORAGE EXTERNAL;

-- A sample that one flood fills would make the planner read the whole table to find any trace's rows.
ALTER TABLE monitor_event ALTER trace_id SET (n_distinct = -0.02);
ALTER TABLE monitor_outline ALTER trace_id SET (n_distinct = -0.5);
ALTER TABLE monitor_finding ALTER trace_id SET (n_distinct = -0.5);
ALTER TABLE monitor_command ALTER trace_id SET (n_distinct = -0.5);

-- Postgres's own method takes several times as long. A server built without LZ4 keeps it.
DO $$ BEGIN
    ALTER TABLE monitor_event ALTER body SET COMPRESSION lz4;
    ALTER TABLE monitor_trace ALTER span_memory SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
"""
_DROP = "DROP FUNCTION report_trace_changed, report_trace_removed, report_part_changed, expiry_queue CASCADE"


class Migration(migrations.Migration):
    dependencies = [("monitor", "0001_initial")]

    operations = [migrations.RunSQL([_REPORT, _EXPIRY, _STORAGE], _DROP)]
