"""Keeps the log readable during an outage."""

import logging
import time

from loopwatch.database import is_outage

_QUIET_SECONDS = 30


class Outages(logging.Filter):
    """While Postgres or the broker is down, each request and task fails. Say so now and then, with no traceback."""

    def __init__(self) -> None:
        super().__init__()
        self._quiet_until: dict[str, float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        part = "Postgres" if is_outage(error) else "The broker" if _is_broker_outage(error) else None
        if part is None:
            return True
        now = time.monotonic()
        if now < self._quiet_until.get(part, now):
            return False
        self._quiet_until[part] = now + _QUIET_SECONDS
        record.msg, record.args = "%s does not answer: %s", (part, str(error).partition("\n")[0])
        record.exc_info = record.exc_text = None
        return True


def _is_broker_outage(error: BaseException | None) -> bool:
    # By name, so that a process which never talks to the broker need not load its client.
    kind = type(error)
    return kind.__module__ == "redis.exceptions" and kind.__name__ in ("ConnectionError", "TimeoutError")
