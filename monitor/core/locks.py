"""Postgres's advisory locks, and the order in which they are taken."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum

from django.db import connection

from loopwatch.database import idle_limit
from monitor.core import clock

_SPACE = int.from_bytes(b"lw\0\0")


class Lock(IntEnum):
    """A transaction that needs several takes them from the top down. Tests fail on any other order."""

    CONFIGURATION = -2  # Applying a file. Held around its transaction.
    FORM = -1  # Carrying out one submission of a form. Held across transactions.
    REPLAY = 0  # Putting one project's past through the steps. Held across transactions.
    JOB = 1  # One worker at a chore. Held across transactions.
    DEMO = 2  # Making the demo's history, or removing it. Held across transactions.
    EXPIRY = 3  # Deleting events, or changing what an erasure has left to do.
    ROLLUPS = 4  # Writing roll-ups and baselines.
    # Row locks come here: traces in the order of their ids, then their analyses.
    FINDINGS = 5  # Writing one project's findings and incidents. A finding's incident is known only once it is read.
    ALERTS = 6  # Planning one project's alerts, or changing its destinations.
    COMMANDS = 7  # Recording one project's commands, or giving a trace its parent, so that no child misses a halt.
    # No other lock is taken under these.
    CLAIMS = 8
    REPORT = 9
    JUDGE_CAPS = 10
    PEOPLE = 11
    LOGINS = 12


# Verdicts or halts wait for these. If the holder freezes for this many seconds, Postgres ends its transaction.
_IDLE_SECONDS = {Lock.FINDINGS: 20, Lock.COMMANDS: 10, Lock.ALERTS: 20, Lock.JUDGE_CAPS: 20}


def statement(lock: Lock, project_pk: int = 0) -> str:
    """SQL that waits for the lock, holds it until the transaction ends, and selects the time at which it got it."""
    limit = f", {idle_limit(_IDLE_SECONDS[lock])}" if lock in _IDLE_SECONDS else ""
    return f"SELECT clock_timestamp(){limit} FROM pg_advisory_xact_lock({_SPACE + lock}, {project_pk:d})"


def take(lock: Lock, project_pk: int = 0) -> datetime:
    """Call it inside a transaction. The times that it returns to successive holders never go back."""
    with connection.cursor() as db:
        db.execute(statement(lock, project_pk))
        now: datetime = db.fetchone()[0]
    return clock.fixed() or now


@contextmanager
def held(lock: Lock, project_pk: int = 0) -> Iterator[None]:
    """Hold a lock across transactions. Postgres lets go of it if its holder dies."""
    with connection.cursor() as db:
        db.execute("SELECT pg_advisory_lock(%s, %s)", [_SPACE + lock, project_pk])
        try:
            yield
        finally:
            db.execute("SELECT pg_advisory_unlock(%s, %s)", [_SPACE + lock, project_pk])


def is_held_by_another(lock: Lock, project_pk: int = 0) -> bool:
    with connection.cursor() as db:
        db.execute(
            "SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = %s AND objid = %s AND granted AND pid <>"
            " pg_backend_pid() AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            [_SPACE + lock, project_pk],
        )
        return bool(db.rowcount)


def is_wanted(lock: Lock) -> bool:
    """Whether somebody waits for this lock, which the caller holds."""
    with connection.cursor() as db:
        db.execute(
            "SELECT FROM pg_locks WHERE locktype = 'advisory' AND classid = %s AND NOT granted"
            " AND pg_backend_pid() = ANY(pg_blocking_pids(pid))",
            [_SPACE + lock],
        )
        return bool(db.rowcount)


def key_of_job(job: str) -> list[int]:
    return [_SPACE + Lock.JOB, zlib.crc32(job.encode()) >> 1]


@contextmanager
def alone(job: str, *, wait: bool = False) -> Iterator[bool]:
    """Yields whether nobody else is at this job. With `wait`, it waits until that is so."""
    key = key_of_job(job)
    with connection.cursor() as db:
        db.execute("SELECT true FROM pg_advisory_lock(%s, %s)" if wait else "SELECT pg_try_advisory_lock(%s, %s)", key)
        (is_ours,) = db.fetchone()
        try:
            yield is_ours
        finally:
            if is_ours and not db.connection.closed:
                db.execute("SELECT pg_advisory_unlock(%s, %s)", key)
