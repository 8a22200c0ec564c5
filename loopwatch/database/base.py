"""Django's backend for Postgres, with a pool that knows of an outage."""

from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakSet

from django.db import OperationalError
from django.db.backends.postgresql import base
from django.db.utils import DatabaseErrorWrapper
from psycopg import InternalError, IsolationLevel
from psycopg_pool import PoolTimeout

from loopwatch.database import has_hung_up, is_outage, is_read_only, note_failure, waits_for

_without_jit: WeakSet[Any] = WeakSet()  # The pool hands each out many times.


class _Errors(DatabaseErrorWrapper):
    """Makes every outage an OperationalError. A write to a read-only server would pass for a bug of the caller's."""

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, InternalError) and is_outage(error):
            raise OperationalError(*error.args) from error
        super().__exit__(kind, error, traceback)


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if pool := self.settings_dict["OPTIONS"].get("pool"):
            pool.update(reconnect_timeout=0, reconnect_failed=note_failure)

    @cached_property
    def wrap_database_errors(self) -> DatabaseErrorWrapper:
        return _Errors(self)

    def init_connection_state(self) -> None:
        """Compiling a query over the events' partitions takes fifty times as long as running it."""
        super().init_connection_state()
        if self.connection not in _without_jit:
            self.connection.execute("SET jit = off")
            _without_jit.add(self.connection)

    def get_new_connection(self, conn_params: Any) -> Any:
        if not (pool := self.pool):
            return super().get_new_connection(conn_params)
        self.isolation_level = IsolationLevel.READ_COMMITTED
        pool.open()
        # Not CONN_HEALTH_CHECKS: it sleeps between dead connections, for longer than a request may wait.
        waits = waits_for(pool)
        while True:
            wait = next(waits)
            with suppress(PoolTimeout):
                while has_hung_up(found := pool.getconn(wait)) or is_read_only(found):
                    if is_read_only(found):
                        pool.drain()  # The others lead to the same server, and would each fail once to find out.
                    found.close()
                    pool.putconn(found)
                return found
