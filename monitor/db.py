"""Asynchronous connections to Postgres, for the agent routes. Everything else uses Django's."""

from typing import Any

from django.db import connection
from psycopg import AsyncConnection
from psycopg.conninfo import make_conninfo
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

Connection = AsyncConnection[DictRow]
Pool = AsyncConnectionPool[Connection]

_OPTIONS: dict[str, Any] = {"autocommit": True, "row_factory": dict_row}


def make_pool(size: int) -> Pool:
    return AsyncConnectionPool(_conninfo(), min_size=1, max_size=size, kwargs=_OPTIONS, timeout=5, open=False)


async def connect() -> Connection:
    return await Connection.connect(_conninfo(), **_OPTIONS)


def _conninfo() -> str:
    params = connection.get_connection_params()
    return make_conninfo("", **{name: value for name, value in params.items() if isinstance(value, str | int)})
