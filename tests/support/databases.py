"""Empty databases, made more cheaply than by `initdb`, `migrate` and `flush` for each test."""

import fcntl
import os
import subprocess
import tempfile
from pathlib import Path

from django.db import connection, transaction

from loopwatch.stack import download
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.ports import free_port
from loopwatch.stack.postgres import Postgres
from loopwatch.stack.supervisor import Supervisor
from monitor.models import EventPartition
from tests.support.stack import MANAGE

_FILLED_BY_MIGRATE = {"django_migrations", "django_content_type", "auth_permission"}


def template(parent):
    """The data folder `template` in there, made by whoever asks first. It has no user, key or secret key."""
    with (parent / "template.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (parent / "template").exists():
            # Not in `parent`: under root, the user that runs Postgres cannot enter it.
            with tempfile.TemporaryDirectory(prefix="loopwatch-template-") as scratch:
                os.chmod(scratch, 0o755)
                _migrate(DataFolder(Path(scratch, "data")))
                copy(Path(scratch, "data"), parent / "template")
    return parent / "template"


def _migrate(folder):
    supervisor = Supervisor()
    with folder.locked():
        try:
            postgres = Postgres(folder.path, free_port(), folder.secret("postgres_password"))
            postgres.start(supervisor, download.binaries(supervisor))
            environ = {**os.environ, "DATABASE_URL": postgres.url()}
            subprocess.run([*MANAGE, "migrate", "--skip-checks", "--verbosity=0"], env=environ, check=True)
        finally:
            supervisor.stop()


def copy(folder, to):
    subprocess.run(["cp", "-Rp", folder, to], check=True)  # `shutil` would not keep the owners.


def empty_tables():
    """Django's `flush` makes new files for every table and index, which takes longer than most tests."""
    tables = {*connection.introspection.table_names(), "monitor_eventrow_0"} - _FILLED_BY_MIGRATE
    with connection.cursor() as cursor:
        for partition in EventPartition.objects.all():
            cursor.execute(f"DROP TABLE {partition.table}")
        cursor.execute("SELECT name FROM unnest(%s::text[]) name WHERE pg_relation_size(name) > 0", [list(tables)])
        if used := [name for (name,) in cursor]:
            with transaction.atomic():
                # No triggers and no checks of foreign keys.
                cursor.execute("SET LOCAL session_replication_role = replica")
                cursor.execute(";".join(f"DELETE FROM {name}" for name in used))
            # Or the next test's rows would fill the gaps, in an order that depends on this test.
            cursor.execute(f"VACUUM {', '.join(used)}")
