"""Small helpers for statements that are written by hand."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from django.db import connection, transaction
from django.db.models.expressions import RawSQL

_OTHER_PLANS = ("enable_seqscan", "enable_hashjoin", "enable_mergejoin")


def run(statement: str, parameters: Any = None) -> list[Any]:
    """Its rows, if it has any."""
    with connection.cursor() as db:
        db.execute(statement, parameters)
        return db.fetchall() if db.description else []


def run_binary(statement: str, *parameters: object) -> list[Any]:
    """As `run`, which would send and fetch bytes as hexadecimal text."""
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as db:
        db.execute(statement.encode(), parameters, binary=True)
        return db.fetchall() if db.description else []


def run_together(statements: str, parameters: Any = None) -> list[Any]:
    """Send several as one transaction, in one round trip. Returns the rows of the last."""
    with connection.cursor() as db:
        db.execute(statements, parameters)
        while db.nextset():
            pass
        return list(db.fetchall())


def columns(rows: Iterable[Sequence[object]]) -> list[list[object]]:
    """Rows, of which there must be one at least, as the arrays that `unnest` turns back into them."""
    return [list(column) for column in zip(*rows, strict=True)]


@contextmanager
def snapshot() -> Iterator[None]:
    """Read from one snapshot, so that a total agrees with its parts."""
    is_outermost = not connection.in_atomic_block
    with transaction.atomic():
        if is_outermost:
            run("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        yield


@contextmanager
def by_key() -> Iterator[None]:
    """Inside it, and in a transaction, each row is looked up by its key, whatever the statistics say."""
    run("; ".join(f"SET LOCAL {name} = off" for name in _OTHER_PLANS))
    yield
    run("; ".join(f"SET LOCAL {name} TO DEFAULT" for name in _OTHER_PLANS))


def array(numbers: Iterable[int]) -> str:
    """As the text of an array. psycopg takes several times as long to write a list."""
    return f"{{{','.join(map(str, numbers))}}}"


def keys(numbers: Iterable[int]) -> RawSQL:
    """For `pk__in`, where there may be very many."""
    return RawSQL("SELECT unnest(%s::bigint[])", [array(numbers)])
