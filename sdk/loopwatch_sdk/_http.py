"""Speaks to the server, and says so once when it cannot."""

import codecs
import gzip
import importlib
import json
import os
import socket
import time
import uuid
from typing import TYPE_CHECKING, Any

from ._log import logger
from ._settings import Settings

if TYPE_CHECKING:
    import urllib3

CONNECT_SECONDS = 5
_GZIP_FROM_BYTES = 4096
_QUIET_SECONDS = 600  # Between warnings about a server that comes and goes.
_LONGEST_RETRY_AFTER = 300
_ANSWER_FIELD = {"events": "accepted", "control": "commands"}
_HINTS = {
    401: "check LOOPWATCH_KEY",
    403: "an agent key is needed",
    404: "check LOOPWATCH_URL",
    407: "check the proxy's user name and password",
}

# The first connection would import this codec. A fork during that import leaves the child's import lock held for ever.
codecs.lookup("idna")


class RequestFailed(Exception):
    def __init__(
        self,
        cause: str,
        status: int | None = None,
        retry_after: float | None = None,
        answer: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(cause)
        self.answer = answer or {}
        self.status = status
        self.retry_after = retry_after


class Server:
    def __init__(self, settings: Settings) -> None:
        self.client = {"id": uuid.uuid4().hex, "host": socket.gethostname(), "pid": os.getpid()}
        self._settings = settings
        scheme, _, rest = settings.url.partition("://")
        self.url = f"{scheme}://{rest.rpartition('@')[2]}"  # Fit for a log: no password.
        # By route, so that a poll never shares a connection with events, which another process of the server takes.
        self._pools: dict[str, urllib3.PoolManager] = {}
        self._failing: set[str] = set()
        self._warned_at: float | None = None
        if settings.key:
            # No sooner: gevent must patch before urllib3 is imported. No later: a fork could catch a thread at it.
            importlib.import_module("._pool", __package__)

    @property
    def is_failing(self) -> bool:
        return bool(self._failing)

    def post(self, route: str, body: bytes, timeout: float) -> dict[str, Any]:
        import urllib3

        from ._pool import UnusableProxy, open_pool

        headers = {"Authorization": f"Bearer {self._settings.key}", "Content-Type": "application/json"}
        if len(body) >= _GZIP_FROM_BYTES and route == "events":
            body = gzip.compress(body, compresslevel=1)
            headers["Content-Encoding"] = "gzip"
        try:
            pool = self._pools.get(route) or self._pools.setdefault(route, open_pool(self.url))
            response = pool.request(
                "POST",
                f"{self.url}/api/v1/{route}",
                body=body,
                headers=headers,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=timeout),
                retries=False,
                redirect=False,
            )
        except (urllib3.exceptions.HTTPError, UnusableProxy) as error:
            through = "through the proxy: " if isinstance(self._pools.get(route), urllib3.ProxyManager) else ""
            raise RequestFailed(f"{through}{error.__cause__ or error}") from error
        except Exception as error:
            # The text of an invalid header's error would hold the key.
            raise RequestFailed(f"{type(error).__name__}: check LOOPWATCH_URL and LOOPWATCH_KEY") from error
        answer = _parse(response.data)
        if response.status != 200:
            raise _refusal(response.status, answer, response.headers)
        if _ANSWER_FIELD[route] not in answer:
            raise RequestFailed("the answer is not from Loopwatch: check LOOPWATCH_URL")
        self._failing.discard(route)
        return answer

    def report(self, route: str, failure: Exception) -> None:
        """Warn of the start of an outage, whichever thread meets it first."""
        known = self.is_failing
        self._failing.add(route)
        now = time.monotonic()
        if not known and (self._warned_at is None or now - self._warned_at > _QUIET_SECONDS):
            self._warned_at = now
            logger.warning(
                "Loopwatch cannot use %s (%s). The agent runs on, but may not be watched or halted until this is "
                "fixed. To test the connection, run: python -m loopwatch_sdk check",
                self.url,
                failure,
            )


def _parse(data: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(data)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _refusal(status: int, answer: dict[str, Any], headers: Any) -> RequestFailed:
    import urllib3

    moved = f"redirected to {headers['Location']!r}" if "Location" in headers else None
    detail = repr(answer["detail"])[:200] if "detail" in answer else None
    cause = "; ".join(filter(None, [f"HTTP {status}", detail, moved, _HINTS.get(status)]))
    try:
        retry_after = min(urllib3.Retry().parse_retry_after(headers["Retry-After"]), _LONGEST_RETRY_AFTER)
    except (KeyError, urllib3.exceptions.InvalidHeader):
        retry_after = None
    return RequestFailed(cause, status, retry_after, answer)
