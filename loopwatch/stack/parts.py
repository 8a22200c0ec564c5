"""The processes of Loopwatch: how each is run, by `up` or by `run`, and how to tell that it works."""

import os
import socket
import sys
from dataclasses import dataclass
from pathlib import Path

import urllib3

from loopwatch import environment

NAMES = ("web", "worker", "chores", "scheduler")
JUDGE = "judge"  # A further one, only where a judge is set.
GATEWAY = "gateway"  # Likewise, where an upstream is set.
# The folder that holds the packages, in a checkout or an installation. Python's children start there, so that a
# module named `api` or `monitor` in the user's own folder cannot stand in for ours.
ROOT = Path(__file__).parents[2]
VARIABLES = {
    "MALLOC_ARENA_MAX": "2",  # With glibc's default, each thread hoards the memory that it has freed.
    "PYTHONUNBUFFERED": "1",
    "SPT_NOENV": "1",  # A process's title leaves its environment readable.
    "CELERY_SKIP_CHECKS": "1",  # Django's checks would load the pages and the API, which no task uses.
    # The second tells of the renderers' semaphores, which it then cleans up.
    "PYTHONWARNINGS": "ignore:You're running the worker with superuser,ignore:resource_tracker",
}
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_PROBE_SECONDS = 5


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @property
    def is_wildcard(self) -> bool:
        return self.host in _LOOPBACK_OF

    @property
    def local_name(self) -> str:
        host = _LOOPBACK_OF.get(self.host, self.host)
        return f"[{host}]" if ":" in host else host

    @property
    def local_url(self) -> str:
        return f"http://{self.local_name}:{self.port}"

    def allowed_hosts(self, listed: str) -> str:
        """Probes and proxies call by any address or name, so with no list a wildcard answers to them all."""
        hosts = listed or ("*" if self.is_wildcard else "")
        return f"{hosts},{self.local_name}".lstrip(",")

    def answers(self, path: str) -> bool:
        try:
            return urllib3.request("GET", self.local_url + path, retries=False, timeout=_PROBE_SECONDS).status == 200
        except urllib3.exceptions.HTTPError:
            return False


def absolute_paths() -> dict[str, str]:
    """The settings that name a file, as a process that starts in `ROOT` needs them."""
    path = environment.text("LOOPWATCH_PRICES_FILE")
    return {"LOOPWATCH_PRICES_FILE": os.path.abspath(path)} if path else {}


def argv(part: str, address: Address, shared: str = "") -> list[str]:
    """With a `shared` folder, the web process and the gateway both answer at this address."""
    server = ["loopwatch.serve", part, address.host, str(address.port), *filter(None, [shared])]
    worker = ["celery", "--quiet", "-A", "loopwatch.celery", "worker", f"--hostname={_node(part, address)}"]
    worker += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    arguments = {
        "web": server,
        GATEWAY: server,
        "worker": [*worker, "--queues=analysis", "--pool=prefork", "--concurrency=2"],
        # Three threads may be sending, and four at the other jobs. One more is always free to give the pulse.
        "chores": [*worker, "--queues=chores", "--pool=threads", "--concurrency=8"],
        JUDGE: [*worker, "--queues=judge", "--pool=threads", "--concurrency=4"],
        "scheduler": ["celery", "--quiet", "-A", "loopwatch.scheduler", "beat"],
    }
    return [sys.executable, "-m", *arguments[part]]


def works(part: str, address: Address) -> bool:
    """Whether the one on this host does. Others of its kind do not count."""
    if part == "web":
        return address.answers("/readyz")
    if part == GATEWAY:
        return address.answers("/gateway/")
    from kombu.exceptions import OperationalError
    from redis import RedisError

    from loopwatch import broker, scheduler, settings

    if part == "scheduler":
        return broker.has_scheduler(settings.REDIS_URL, on_this_host=True)
    try:
        with scheduler.app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            return bool(scheduler.app.control.ping([_node(part, address)], _PROBE_SECONDS, connection=connection))
    except (OperationalError, RedisError):
        return False


def _node(part: str, address: Address) -> str:
    return f"{part}-{address.port}@{socket.gethostname()}"
