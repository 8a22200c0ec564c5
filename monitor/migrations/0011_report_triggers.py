from django.db import migrations

# The WHEN clauses keep the usual update, which only moves a trace's totals, from calling a function at all.
_CREATE = """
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
    (OLD.status, OLD.began_at, OLD.environment, OLD.workflow, OLD.version, OLD.parent_trace_id) IS DISTINCT FROM
    (NEW.status, NEW.began_at, NEW.environment, NEW.workflow, NEW.version, NEW.parent_trace_id)
) EXECUTE FUNCTION report_trace_changed();
CREATE TRIGGER report_change AFTER INSERT OR UPDATE OR DELETE ON monitor_finding
    FOR EACH ROW EXECUTE FUNCTION report_part_changed();
CREATE TRIGGER report_change AFTER INSERT OR UPDATE OF requested_at, stopped_at OR DELETE ON monitor_command
    FOR EACH ROW EXECUTE FUNCTION report_part_changed();

INSERT INTO monitor_reportchange (trace_pk) SELECT id FROM monitor_trace;
"""
_DROP = "DROP FUNCTION report_trace_changed, report_trace_removed, report_part_changed CASCADE"


class Migration(migrations.Migration):
    dependencies = [("monitor", "0010_report_figures")]

    operations = [migrations.RunSQL([_CREATE], _DROP)]
