"""Copies the embedded database to one file, and back. The file is an ordinary `pg_dump` archive.

It carries the keys to destinations' secrets as rows, so that it opens whole wherever and however it is restored.
"""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from loopwatch.encryption import BACKUP_KEYS_LOCK
from loopwatch.stack import StackError, download, ports
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.postgres import Postgres, require_reachable
from loopwatch.stack.process import stop_leftover
from loopwatch.stack.supervisor import Supervisor

_DRAFT = "loopwatch_restoring"


def save(folder: DataFolder, file: Path) -> None:
    """One consistent snapshot, whether Loopwatch is running or not. An older file stays until this one is whole."""
    if not (folder.path / "postgres").is_dir():
        raise StackError(f"{folder.path} holds no database. Name Loopwatch's data folder with --data-dir.")
    with _reached(folder) as postgres, tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup") as scratch:
        draft = Path(scratch, "draft")
        with _snapshot_with(folder.encryption_keys(), postgres.url()) as snapshot:
            _run(postgres, "loopwatch", "pg_dump", "--format=custom", f"--snapshot={snapshot}", f"--file={draft}")
        draft.chmod(0o600)
        draft.replace(file)


def restore(folder: DataFolder, file: Path, *, replace: bool) -> None:
    """The database that is there is dropped only once the whole file has been read."""
    archive = str(file.resolve(strict=True))
    with _started(folder) as postgres:
        if not replace and _is_loopwatch(postgres, "loopwatch"):
            raise StackError(f"{folder.path} already holds a database. Add --replace, or choose another --data-dir.")
        with psycopg.connect(postgres.url("postgres"), autocommit=True) as server:
            server.execute(f"DROP DATABASE IF EXISTS {_DRAFT}")
            server.execute(f"CREATE DATABASE {_DRAFT}")
            try:
                _run(postgres, _DRAFT, "pg_restore", "--no-owner", "--no-acl", "--single-transaction", archive)
                if not _is_loopwatch(postgres, _DRAFT):
                    raise StackError(f"{file} is not a backup of Loopwatch.")
                with server.transaction():
                    server.execute("ALTER DATABASE loopwatch RENAME TO loopwatch_replaced")
                    server.execute(f"ALTER DATABASE {_DRAFT} RENAME TO loopwatch")
                    server.execute(f"ALTER DATABASE loopwatch_replaced RENAME TO {_DRAFT}")
            finally:
                server.execute(f"DROP DATABASE {_DRAFT}")
        with psycopg.connect(postgres.url(), autocommit=True) as database:
            database.execute(  # It may have brought back people, passwords and keys.
                "INSERT INTO monitor_auditentry (actor, action, subject, why, link)"
                " VALUES ('Loopwatch', 'restored the backup', %s, 'By the command restore', '')",
                [file.name.encode(errors="replace").decode()],
            )
            database.execute("ANALYZE")  # An archive holds no statistics for the planner.


@contextmanager
def _snapshot_with(keys: list[str], url: str) -> Iterator[str]:
    """The name of a snapshot in which the database holds these keys. They are gone from it before the dump begins."""
    with psycopg.connect(url) as reader:
        reader.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        with psycopg.connect(url, autocommit=True) as writer:
            writer.execute("SELECT pg_advisory_lock(%s)", [BACKUP_KEYS_LOCK])
            rows = []
            # A database that is not yet migrated has neither the table nor anything encrypted.
            if writer.execute("SELECT to_regclass('monitor_backupkey')").fetchone() != (None,):
                insert = (
                    "INSERT INTO monitor_backupkey (key) SELECT unnest(%s::text[])"
                    " WHERE EXISTS (SELECT FROM monitor_destination) RETURNING id"
                )
                rows = [pk for (pk,) in writer.execute(insert, [keys])]
            if writer.execute("SELECT to_regclass('monitor_eventrow')").fetchone() != (None,):
                # pg_dump would fail on a partition that is dropped between the snapshot and its own locks.
                reader.execute("LOCK monitor_eventrow IN ACCESS SHARE MODE")
            [(snapshot,)] = reader.execute("SELECT pg_export_snapshot()")
            if rows:
                writer.execute("DELETE FROM monitor_backupkey WHERE id = ANY(%s)", [rows])
        yield snapshot


def _is_loopwatch(postgres: Postgres, name: str) -> bool:
    with psycopg.connect(postgres.url(name)) as database:
        return database.execute("SELECT to_regclass('monitor_trace')").fetchone() != (None,)


@contextmanager
def _reached(folder: DataFolder) -> Iterator[Postgres]:
    if url := folder.running_environment().get("DATABASE_URL"):
        postgres = Postgres(folder.path, urlsplit(url).port or 0, folder.secret("postgres_password"))
        if postgres.url() != url:
            raise StackError("This Loopwatch runs on a Postgres of your own. Back that up with pg_dump.")
        yield postgres
    else:
        with _started(folder) as postgres:
            yield postgres


@contextmanager
def _started(folder: DataFolder) -> Iterator[Postgres]:
    supervisor = Supervisor()
    with folder.locked():
        for identity in reversed(folder.recorded().get("children", {}).values()):
            stop_leftover(identity)
        require_reachable(folder.path, "Choose a --data-dir that it can, such as /var/lib/loopwatch.")
        postgres = Postgres(folder.path, ports.free_port(), folder.secret("postgres_password"))
        try:
            postgres.start(supervisor, download.binaries(supervisor))
            yield postgres
        finally:
            supervisor.stop()


def _run(postgres: Postgres, database: str, tool: str, *options: str) -> None:
    done = subprocess.run(
        [download.binaries(Supervisor()) / tool, f"--dbname={database}", *options],
        env={
            "PGHOST": "127.0.0.1",
            "PGPORT": str(postgres.port),
            "PGUSER": "loopwatch",
            "PGPASSWORD": postgres.password,
        },
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise StackError(f"Nothing was changed. {done.stderr.strip()}")
