from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("monitor", "0019_turns")]

    # The state is mostly hashes. Trying to compress it takes longer than writing it.
    operations = [
        migrations.RunSQL(
            "ALTER TABLE monitor_analysis ALTER state SET STORAGE EXTERNAL",
            "ALTER TABLE monitor_analysis ALTER state SET STORAGE EXTENDED",
        )
    ]
