"""`manage.py up`: everything in the order in which it starts."""

import json
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import urllib3

from loopwatch.stack import StackError, download, ports
from loopwatch.stack.broker import Broker
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.postgres import Postgres, require_answer, require_reachable
from loopwatch.stack.process import Program, say, stop_leftover
from loopwatch.stack.supervisor import Interrupted, Supervisor

_START_SECONDS = 120
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_CELERY = ["celery", "--quiet", "-A", "loopwatch.celery"]
_CELERY_VARIABLES = {
    "CELERY_SKIP_CHECKS": "1",  # Django's checks would load the pages and the API, which no task uses.
    "PYTHONWARNINGS": "ignore:You're running the worker with superuser",
}
# The folder that holds the packages, in a checkout or an installation. Python's children start there, so that a
# module named `api` or `monitor` in the user's own folder cannot stand in for ours.
_ROOT = Path(__file__).parents[2]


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


class Launcher:
    def __init__(self, folder: DataFolder, address: Address, *, demo: bool) -> None:
        self._folder = folder
        self._address = address
        self._demo = demo
        self._environment: dict[str, str] = {}
        self._supervisor = Supervisor(lambda children: folder.record(self._environment, children))

    def run(self) -> None:
        """Run until a signal says stop."""
        self._supervisor.stop_on_signals()
        with self._folder.locked():
            for identity in reversed(self._folder.recorded().get("children", {}).values()):
                stop_leftover(identity)
            try:
                ports.require_free(self._address.host, self._address.port)
                self._start()
                self._supervisor.wait_until(lambda: False)
            except Interrupted:
                say("Stopping.")
            finally:
                self._supervisor.stop()
                self._folder.forget()

    def _start(self) -> None:
        self._environment = self._settings()
        self._start_services()
        say("Preparing the database.")
        self._supervisor.run(
            self._python("migrate", "loopwatch", "migrate", "--no-input", "--skip-checks"),
            "Cannot prepare the database. The cause is above.",
        )
        login, keys = self._bootstrap()
        try:
            self._start_processes()
        except (StackError, Interrupted):
            for line in keys:  # Only their hashes are stored, so this is the last chance to show them.
                say(line)
            raise
        say(self._banner(login, keys))

    def _settings(self) -> dict[str, str]:
        given = {name: value for name, value in os.environ.items() if value}
        hosts = given.get("LOOPWATCH_ALLOWED_HOSTS", "*" if self._address.is_wildcard else "")
        return {
            "DATABASE_URL": given.get("DATABASE_URL", ""),
            "REDIS_URL": given.get("REDIS_URL", ""),
            "LOOPWATCH_SECRET_KEY": given.get("LOOPWATCH_SECRET_KEY") or self._folder.secret("secret_key"),
            "LOOPWATCH_PUBLIC_URL": given.get("LOOPWATCH_PUBLIC_URL", self._address.local_url),
            "LOOPWATCH_ALLOWED_HOSTS": f"{hosts},{self._address.local_name}".lstrip(","),
            "LOOPWATCH_URL": self._address.local_url,
            "LOOPWATCH_DATA_DIR": str(self._folder.path),
        }

    def _start_services(self) -> None:
        folder, supervisor = self._folder, self._supervisor
        if self._environment["DATABASE_URL"]:
            require_answer(self._environment["DATABASE_URL"])
        else:
            require_reachable(folder.path, "Choose a --data-dir that it can, such as /var/lib/loopwatch.")
            binaries = download.binaries(supervisor)
            say("Starting Postgres.")
            postgres = Postgres(folder.path, ports.free_port(), folder.secret("postgres_password"))
            self._environment["DATABASE_URL"] = postgres.url()
            postgres.start(supervisor, binaries)
        if not self._environment["REDIS_URL"]:
            binaries = download.binaries(supervisor)
            say("Starting Valkey.")
            broker = Broker(folder.path, ports.free_port(), folder.secret("broker_password"))
            self._environment["REDIS_URL"] = broker.url()
            broker.start(supervisor, binaries)

    def _python(self, name: str, *module_and_arguments: str, **variables: str) -> Program:
        # With glibc's default, each thread hoards the memory that it has freed.
        environment = {"MALLOC_ARENA_MAX": "2", **os.environ, **self._environment, "PYTHONUNBUFFERED": "1", **variables}
        return Program(name, [sys.executable, "-m", *module_and_arguments], cwd=_ROOT, env=environment)

    def _bootstrap(self) -> tuple[str, list[str]]:
        """Create the first user and keys. Returns what the banner says of the login and of any new keys."""
        chosen = os.environ.get("LOOPWATCH_INIT_PASSWORD")
        password = chosen or self._folder.secret("admin_password", strength=10)
        lines = self._supervisor.run(
            self._python("bootstrap", "loopwatch", "bootstrap", "--json", LOOPWATCH_INIT_PASSWORD=password),
            "Cannot create the first user and keys. The cause is above.",
        )
        answer: dict[str, Any] = json.loads(next(line for line in reversed(lines) if line.startswith("{")))
        if not answer["password_valid"]:
            login = "admin, with the password you set (reset it with: manage.py changepassword admin)"
        elif chosen:
            login = "admin, with the password in LOOPWATCH_INIT_PASSWORD"
        else:
            login = f"admin / {password}"
        labels = {"agent_key": "Agent key:", "operator_key": "Operator key:"}
        return login, [f"  {label:<14}{answer[name]}" for name, label in labels.items() if answer[name]]

    def _start_processes(self) -> None:
        say("Starting the web server, the workers and the scheduler.")
        supervisor, address = self._supervisor, self._address
        web = ["uvicorn", "loopwatch.asgi:application", "--host", address.host, "--port", str(address.port)]
        # Long polls are always open, so a patient shutdown would always last its whole time.
        web += ["--lifespan=on", "--no-access-log", "--log-level=warning", "--timeout-graceful-shutdown=1"]
        # A fleet reconnects all at once, and a proxy keeps an idle connection for a minute.
        web += ["--backlog=4096", "--timeout-keep-alive=75", "--no-server-header", "--ws-per-message-deflate=false"]
        web += ["--workers=1"]  # Or WEB_CONCURRENCY, left by some hosts, would decide.
        celery = [*_CELERY, "worker", "--without-gossip", "--without-mingle", "--without-heartbeat"]
        worker = [*celery, "--queues=analysis", "--pool=prefork", "--concurrency=2", f"-nanalysis-{address.port}@%h"]
        chores = [*celery, "--queues=chores", "--pool=threads", "--concurrency=6", f"-nchores-{address.port}@%h"]
        # Until the worker is up, the launcher's own probes get 503.
        supervisor.start(replace(self._python("web", *web), noise=("Service Unavailable: /healthz",)), stage=1)
        supervisor.start(self._python("worker", *worker, **_CELERY_VARIABLES), stage=1)
        supervisor.start(self._python("chores", *chores, **_CELERY_VARIABLES), stage=1)
        supervisor.start(self._python("scheduler", "celery", "--quiet", "-A", "loopwatch.scheduler", "beat"), stage=1)
        if not supervisor.wait_ready("web", lambda: self._answers("/readyz"), _START_SECONDS):
            raise StackError("The web server did not start. Its own words are above.")
        if self._demo:
            supervisor.start(self._python("demo", "loopwatch", "demo"), stage=2)
        if not supervisor.wait_ready("worker", lambda: self._answers("/healthz"), _START_SECONDS):
            # Halting needs neither, so this is no reason to stop.
            say(f"The broker or the worker does not answer, so no loops are found yet. See {address.local_url}/healthz")

    def _answers(self, path: str) -> bool:
        try:
            return urllib3.request("GET", self._address.local_url + path, retries=False, timeout=5).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def _banner(self, login: str, keys: list[str]) -> str:
        lines = ["", "Loopwatch is running. Ctrl-C stops it.", ""]
        lines += [f"  {'Address:':<14}{self._environment['LOOPWATCH_PUBLIC_URL']}", f"  {'Login:':<14}{login}"]
        lines += [f"  {'Data:':<14}{self._folder.path}"]
        if self._address.is_wildcard:
            lines += [f"  {'Network:':<14}other machines can reach port {self._address.port}"]
        if keys:
            lines += ["", *keys, "  Copy the keys now: they are shown only once."]
        return "\n".join([*lines, ""])
