from django.db import migrations

# Postgres's own method takes several times as long. A server built without LZ4 keeps it.
_SET = """
DO $$ BEGIN
    ALTER TABLE monitor_event ALTER body SET COMPRESSION {0};
    ALTER TABLE monitor_trace ALTER span_memory SET COMPRESSION {0};
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$
"""


class Migration(migrations.Migration):
    dependencies = [("monitor", "0022_fill_expiry")]

    operations = [migrations.RunSQL([_SET.format("lz4")], [_SET.format("default")])]
