"""Connections to Postgres that fail at once while it is down, and work at once when it is back.

Left alone, psycopg's pool makes every caller wait out its timeout, and retries ever more rarely. Here it gives up
straight away and tries afresh for the next caller.
"""

import select
from typing import Any

from psycopg import BaseConnection, OperationalError
from psycopg.errors import IdleInTransactionSessionTimeout, ReadOnlySqlTransaction
from psycopg_pool import AsyncConnectionPool, ConnectionPool

_DOWN = "Postgres takes no connection."


def idle_limit(seconds: int) -> str:
    """SQL to select in a transaction whose locks others need. If its process freezes or vanishes, Postgres ends it."""
    return f"set_config('idle_in_transaction_session_timeout', '{seconds}s', true)"


def has_hung_up(connection: BaseConnection[Any]) -> bool:
    """Whether the server has closed this idle connection. It costs no round trip: a live one has nothing to read."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    return bool(poll.poll(0))


# A pool has no public way to its queue. While it still has a connection, those who wait for that may go on waiting.
def fail_waiting_threads(pool: ConnectionPool[Any]) -> None:
    with pool._lock:
        while pool._waiting and not pool.get_stats()["pool_size"]:
            pool._waiting.popleft().fail(OperationalError(_DOWN))


async def fail_waiting_tasks(pool: AsyncConnectionPool[Any]) -> None:
    while pool._waiting and not pool.get_stats()["pool_size"]:
        await pool._waiting.popleft().fail(OperationalError(_DOWN))


def is_outage(error: BaseException | None) -> bool:
    """Whether this error, or its cause, says that Postgres is out of service, as against a statement that failed."""
    if isinstance(error, ReadOnlySqlTransaction | IdleInTransactionSessionTimeout):  # As around a failover.
        return True
    if isinstance(error, OperationalError):
        # Classes 08 and 57P are a lost connection, and a server that is stopping or starting.
        return (error.sqlstate or "08").startswith(("08", "57P"))
    return error is not None and is_outage(error.__cause__)
