"""Asynchronous connections to Postgres, for the agent routes. Everything else uses Django's."""

from typing import Any

from django.db import connection
from psycopg import AsyncConnection
from psycopg.conninfo import make_conninfo
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool

from loopwatch.database import fail_waiting_tasks, has_hung_up

Connection = AsyncConnection[DictRow]

_OPTIONS: dict[str, Any] = {"autocommit": True, "row_factory": dict_row}


class Pool(AsyncConnectionPool[Connection]):
    async def getconn(self, timeout: float | None = None) -> Connection:
        while has_hung_up(found := await super().getconn(timeout)):
            await found.close()
            await self.putconn(found)
        return found


def make_pool(size: int) -> Pool:
    """A pool whose callers wait up to five seconds while it is busy, and not at all while Postgres is down."""
    return Pool(
        _conninfo(),
        min_size=1,
        max_size=size,
        kwargs=_OPTIONS,
        timeout=5,
        reconnect_timeout=0,
        reconnect_failed=fail_waiting_tasks,
        open=False,
    )


async def connect() -> Connection:
    return await Connection.connect(_conninfo(), **_OPTIONS)


def _conninfo() -> str:
    params = connection.get_connection_params()
    return make_conninfo("", **{name: value for name, value in params.items() if isinstance(value, str | int)})
