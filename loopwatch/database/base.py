"""Django's backend for Postgres, with a pool that knows of an outage."""

from typing import Any

from django.db.backends.postgresql import base

from loopwatch.database import fail_waiting_threads, has_hung_up


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if pool := self.settings_dict["OPTIONS"].get("pool"):
            pool.update(reconnect_timeout=0, reconnect_failed=fail_waiting_threads)

    def get_new_connection(self, conn_params: Any) -> Any:
        # Not CONN_HEALTH_CHECKS: it sleeps between dead connections, for longer than a request may wait.
        while True:
            connection = super().get_new_connection(conn_params)
            if not (self.pool and has_hung_up(connection)):
                return connection
            connection.close()
            self.pool.putconn(connection)
