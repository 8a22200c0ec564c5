"""Asynchronous connections to Postgres, for the agent routes. Everything else uses Django's."""

from contextlib import suppress
from typing import Any

from psycopg import AsyncConnection, OperationalError
from psycopg.rows import DictRow, dict_row
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from loopwatch.database import conninfo, has_hung_up, is_read_only, note_failure, waits_for
from loopwatch.services import IDLE_SECONDS

Connection = AsyncConnection[DictRow]

_OPTIONS: dict[str, Any] = {"autocommit": True, "row_factory": dict_row}


class Pool(AsyncConnectionPool[Connection]):
    async def getconn(self, timeout: float | None = None) -> Connection:
        waits = waits_for(self)
        while True:
            wait = next(waits)
            with suppress(PoolTimeout):
                while has_hung_up(found := await super().getconn(wait)) or is_read_only(found):
                    if is_read_only(found):
                        await self.drain()  # The others lead to the same server, and would each fail once to find out.
                    await found.close()
                    await self.putconn(found)
                return found


class _PrimaryConnection(AsyncConnection[DictRow]):
    """One that only reads and listens would stay on a demoted server for ever, and hear of no new command."""

    async def execute(self, *args: Any, **kwargs: Any) -> Any:
        cursor = await super().execute(*args, **kwargs)
        if is_read_only(self):
            raise OperationalError("the server has turned read-only")
        return cursor


def make_pool(size: int) -> Pool:
    """A pool whose callers wait up to five seconds while it is busy, and not at all while Postgres is down."""
    return Pool(
        conninfo(),
        min_size=1,
        max_size=size,
        max_idle=IDLE_SECONDS,
        kwargs=_OPTIONS,
        timeout=5,
        reconnect_timeout=0,
        reconnect_failed=note_failure,
        open=False,
    )


async def connect() -> Connection:
    return await _PrimaryConnection.connect(conninfo(), **_OPTIONS)
