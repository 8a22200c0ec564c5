"""Keeps two workers from doing one job at the same time."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

_SPACE = int.from_bytes(b"job")


@contextmanager
def alone(job: str) -> Iterator[bool]:
    """Yields whether nobody else is at this job. Postgres lets go of the lock if its holder dies."""
    key = [_SPACE, zlib.crc32(job.encode()) >> 1]
    with connection.cursor() as db:
        db.execute("SELECT pg_try_advisory_lock(%s, %s)", key)
        (is_ours,) = db.fetchone()
        try:
            yield is_ours
        finally:
            if is_ours and not db.connection.closed:
                db.execute("SELECT pg_advisory_unlock(%s, %s)", key)
