"""`manage.py up`: everything in the order in which it starts."""

import json
import os
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings

from loopwatch import database, environment, preflight, sign_on
from loopwatch.stack import StackError, download, forking, parts, ports
from loopwatch.stack.broker import Broker
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.parts import Address
from loopwatch.stack.postgres import Postgres, require_reachable
from loopwatch.stack.process import Program, say, stop_leftover
from loopwatch.stack.supervisor import Interrupted, Supervisor

_START_SECONDS = 120
_LONGEST_TEMPORARY_PATH = 64


class Launcher:
    def __init__(self, folder: DataFolder, address: Address, *, demo: bool) -> None:
        self._folder = folder
        self._address = address
        self._demo = demo
        self._environment: dict[str, str] = {}
        self._has_broker = True
        self._shared = ""
        self._supervisor = Supervisor(lambda children: folder.record(self._environment, children))

    def run(self) -> None:
        """Run until a signal says stop."""
        self._supervisor.stop_on_signals()
        # Sockets go there and not in the data folder, since a socket's path may not exceed 104 bytes.
        if len(tempfile.gettempdir()) > _LONGEST_TEMPORARY_PATH:
            tempfile.tempdir = "/tmp"
        shared = tempfile.TemporaryDirectory(prefix="loopwatch-") if environment.upstreams() else nullcontext("")
        with self._folder.locked(), shared as self._shared:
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
                forking.stop()
                self._folder.forget()

    def _start(self) -> None:
        self._environment = self._settings()
        self._check_given_services()
        self._folder.remember_key(self._environment["LOOPWATCH_SECRET_KEY"])
        self._start_services()
        os.environ.update(parts.VARIABLES | os.environ | self._environment)
        say("Preparing the database.")
        login, keys = self._prepare()
        try:
            self._start_processes()
        except (StackError, Interrupted):
            for line in keys:  # Only their hashes are stored, so this is the last chance to show them.
                say(line)
            raise
        say(self._banner(login, keys))

    def _settings(self) -> dict[str, str]:
        given = {name: value for name, value in os.environ.items() if value}
        return {
            "DATABASE_URL": given.get("DATABASE_URL", ""),
            "REDIS_URL": given.get("REDIS_URL", ""),
            "LOOPWATCH_SECRET_KEY": given.get("LOOPWATCH_SECRET_KEY") or self._folder.secret("secret_key"),
            "LOOPWATCH_PUBLIC_URL": given.get("LOOPWATCH_PUBLIC_URL", self._address.local_url),
            "LOOPWATCH_ALLOWED_HOSTS": self._address.allowed_hosts(given.get("LOOPWATCH_ALLOWED_HOSTS", "")),
            "LOOPWATCH_URL": self._address.local_url,
            "LOOPWATCH_DATA_DIR": str(self._folder.path),
            **parts.absolute_paths(),
        }

    def _check_given_services(self) -> None:
        try:
            if self._environment["DATABASE_URL"]:
                preflight.check_postgres(database.conninfo())
            if self._environment["REDIS_URL"]:
                try:
                    preflight.check_broker(settings.REDIS_URL)
                except preflight.Unavailable as error:  # Halting needs no broker.
                    say(str(error))
                    self._has_broker = False
        except (preflight.Unfit, preflight.Unavailable) as error:
            raise StackError(str(error)) from error

    def _start_services(self) -> None:
        folder, supervisor = self._folder, self._supervisor
        if not self._environment["DATABASE_URL"]:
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

    def _program(self, name: str, argv: list[str], **variables: str) -> Program:
        return Program(name, argv, cwd=parts.ROOT, env=os.environ | variables, may_fork=True)

    def _prepare(self) -> tuple[str, list[str]]:
        """Migrate, and create the first user and keys. Returns what the banner says of the login and new keys."""
        chosen = os.environ.get("LOOPWATCH_INIT_PASSWORD")
        password = chosen or self._folder.secret("admin_password", strength=10)
        lines = self._supervisor.run(
            self._program(
                "prepare", [sys.executable, "-m", "loopwatch.stack.prepare"], LOOPWATCH_INIT_PASSWORD=password
            ),
            "Cannot prepare the database. The cause is above.",
        )
        answer: dict[str, Any] = json.loads(next(line for line in reversed(lines) if line.startswith("{")))
        if not sign_on.takes_passwords():
            login = "by single sign-on (if that fails: manage.py login_link admin)"
        elif not answer["password_valid"]:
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
        optional = {parts.JUDGE: environment.judge(), parts.GATEWAY: environment.upstreams()}
        for part in (*parts.NAMES, *filter(optional.get, optional)):
            argv = parts.argv(part, address, self._shared)
            # Until the worker is up, the launcher's own probes get 503.
            supervisor.start(replace(self._program(part, argv), noise=("Service Unavailable: /healthz",)), stage=1)
        if not supervisor.wait_ready("web", lambda: address.answers("/readyz"), _START_SECONDS):
            raise StackError("The web server did not start. Its own words are above.")
        gateway_works = partial(parts.works, parts.GATEWAY, address)
        if self._shared and not supervisor.wait_ready(parts.GATEWAY, gateway_works, _START_SECONDS):
            raise StackError("The gateway did not start. Its own words are above.")
        if self._demo:
            supervisor.start(self._program("demo", [sys.executable, "-m", "loopwatch", "demo"]), stage=2)
        patience = _START_SECONDS if self._has_broker else 0
        if not supervisor.wait_ready("worker", lambda: address.answers("/healthz"), patience):
            # Halting needs neither, so this is no reason to stop.
            say(f"The broker or a worker does not answer, so loops may go unseen. See {address.local_url}/healthz")

    def _banner(self, login: str, keys: list[str]) -> str:
        lines = ["", "Loopwatch is running. Ctrl-C stops it.", ""]
        lines += [f"  {'Address:':<14}{self._environment['LOOPWATCH_PUBLIC_URL']}", f"  {'Login:':<14}{login}"]
        lines += [f"  {'Data:':<14}{self._folder.path}"]
        if judge := environment.judge():
            lines += [f"  {'Judge:':<14}{judge.model} at {judge.url} gets excerpts of flagged traces"]
        for name, upstream in environment.upstreams().items():
            lines += [f"  {'Gateway:':<14}{self._environment['LOOPWATCH_PUBLIC_URL']}/gateway/{name} to {upstream.url}"]
        if self._address.is_wildcard:
            lines += [f"  {'Network:':<14}other machines can reach port {self._address.port}"]
        if keys:
            lines += ["", *keys, "  Copy the keys now: they are shown only once."]
        return "\n".join([*lines, ""])
