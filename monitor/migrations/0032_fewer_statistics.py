"""These tables are sampled again and again as they change, and sorting their long columns is most of the cost.

No plan depends on those columns' statistics. The change holds up no reader or writer.
"""

from django.db import migrations

_COLUMNS = {
    "analysis": "state graph",
    "eventrow_0": "body texts",
    "outline": "steps calls inputs outputs",
    "trace": "burn lifecycle span_memory twins",
}


def _set(target: int) -> str:
    return ";".join(
        f"ALTER TABLE monitor_{table} " + ", ".join(f"ALTER {name} SET STATISTICS {target}" for name in names.split())
        for table, names in _COLUMNS.items()
    )


class Migration(migrations.Migration):
    dependencies = [("monitor", "0031_recent_state")]

    operations = [migrations.RunSQL([_set(0)], [_set(-1)])]
