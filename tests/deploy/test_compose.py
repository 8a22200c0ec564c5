"""`docker-compose.yml` with no Docker: each service's own command, on loopback, behind the real proxy."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import urllib3
from playwright.sync_api import expect

from loopwatch.stack import download, parts
from loopwatch.stack.ports import free_port
from loopwatch.stack.postgres import Postgres
from loopwatch.stack.process import Process, Program, as_account
from loopwatch.stack.supervisor import Supervisor
from tests.support.browser import logged_in_page
from tests.support.events import failing_calls
from tests.support.model_server import ModelServer
from tests.support.stack import MANAGE, ROOT
from tests.support.waiting import until

PROGRAMS = ROOT / ".venv/programs"
PARTS = (*parts.NAMES, parts.GATEWAY)
SECRETS = ("LOOPWATCH_INIT_PASSWORD", "LOOPWATCH_SECRET_KEY", "POSTGRES_PASSWORD", "VALKEY_PASSWORD")


def configure(folder, values):
    """Fills in the example as a user would, and returns what Compose makes of it."""
    shutil.copy(ROOT / "docker-compose.yml", folder)
    text = (ROOT / "deploy/env.example").read_text()
    for name, value in values.items():
        text = re.sub(rf"^(# )?{name}=.*", f"{name}={value}", text, flags=re.MULTILINE)
    (folder / ".env").write_text(text)
    compose = next(path for path in PROGRAMS.rglob("docker-compose") if path.is_file())
    return subprocess.run([compose, "config", "--format=json"], cwd=folder, capture_output=True, text=True)


class Deployment:
    """Only addresses differ from the file: every name is this host, and every port a free one."""

    def __init__(self, folder, cleanup, model):
        self.folder, self._cleanup = folder, cleanup
        self.values = {name: secrets.token_hex(32) for name in SECRETS}
        self.url = self.values["LOOPWATCH_PUBLIC_URL"] = f"https://localhost:{free_port()}"
        self.password = self.values["LOOPWATCH_INIT_PASSWORD"]
        self.ports = {name: str(free_port()) for name in ("web", "gateway", "postgres", "valkey", "admin", "http")}
        self.values |= {"COMPOSE_PROFILES": "gateway", "LOOPWATCH_GATEWAY_OPENAI_URL": model.url.removesuffix("/v1")}
        configured = configure(folder, self.values)
        assert configured.returncode == 0, configured.stderr
        self.services = json.loads(configured.stdout)["services"]
        self.processes, self.output = {}, []
        self._supervisor = Supervisor()
        self._binaries = download.binaries(self._supervisor)
        (folder / "loopwatch").write_text(f'#!/bin/sh\nexec "{MANAGE[0]}" "{MANAGE[1]}" "$@"\n')
        (folder / "loopwatch").chmod(0o755)

    def start(self):
        self._cleanup.callback(self._supervisor.stop)
        postgres = Postgres(self.folder, int(self.ports["postgres"]), self.values["POSTGRES_PASSWORD"])
        postgres.start(self._supervisor, self._binaries)
        [shell, flag, script] = self.command("valkey")
        self.launch("valkey", [shell, flag, f"{script} --bind 127.0.0.1 --port {self.ports['valkey']}"])
        migrated = self.run("migrate", self.command("migrate"))
        assert migrated.returncode == 0, migrated.stderr
        self.agent_key = next(line.split()[-1] for line in migrated.stdout.splitlines() if "agent key" in line)
        for name in PARTS:
            self.launch(name, self.command(name))
        self.launch("proxy", [PROGRAMS / "bin/caddy", "run", "--config", self._caddyfile()])
        for name in PARTS:
            until(lambda name=name: self.is_healthy(name), timeout=120)
        authority = self.folder / "caddy/pki/authorities/local/root.crt"
        self.http = urllib3.PoolManager(ca_certs=until(lambda: authority.exists() and str(authority)), retries=False)
        until(self._proxy_answers)
        return self

    def command(self, name):
        return [self._local(word).replace("$$", "$") for word in self.services[name]["command"]]

    def is_healthy(self, name):
        return self.run(name, list(map(self._local, self.services[name]["healthcheck"]["test"][1:]))).returncode == 0

    def run(self, name, argv, **options):
        environ = self._environ(name)
        return subprocess.run(argv, env=environ, cwd=self.folder, capture_output=True, text=True, **options)

    def launch(self, name, argv):
        self.processes[name] = Process(Program(name, argv, self.folder, self._environ(name)), self.output.append)
        self._cleanup.callback(self.processes[name].finish)

    def post(self, path, body):
        headers = {"Authorization": f"Bearer {self.agent_key}"}
        answer = self.http.request("POST", self.url + path, json=body, headers=headers, timeout=90)
        assert answer.status == 200, answer.data
        return answer.json()

    def _environ(self, name):
        own = {key: self._local(value) for key, value in self.services[name]["environment"].items()}
        path = os.pathsep.join(map(str, (self.folder, self._binaries, os.environ["PATH"])))
        caddy = {"CADDY_ADMIN": f"127.0.0.1:{self.ports['admin']}"}
        caddy |= dict.fromkeys(("XDG_DATA_HOME", "XDG_CONFIG_HOME"), str(self.folder)) if name == "proxy" else {}
        return {**os.environ, **own, **caddy, "PATH": path, "PGPORT": self.ports["postgres"]}

    def _local(self, text):
        for name, port in (("postgres", 5432), ("valkey", 6379)):
            text = text.replace(f"@{name}:{port}", f"@127.0.0.1:{self.ports[name]}")
        return {"0.0.0.0": "127.0.0.1", "8000": self.ports["web"], "8001": self.ports["gateway"]}.get(text, text)

    def _caddyfile(self):
        text = (ROOT / "deploy/Caddyfile").read_text().replace("a web 8000", f"a localhost {self.ports['web']}")
        text = text.replace("a gateway 8001", f"a localhost {self.ports['gateway']}")
        local = f"skip_install_trust\ndefault_bind 127.0.0.1\nhttp_port {self.ports['http']}"
        (self.folder / "Caddyfile").write_text(text.replace("skip_install_trust", local))
        return self.folder / "Caddyfile"

    def _proxy_answers(self):
        with suppress(urllib3.exceptions.HTTPError):
            return self.http.request("GET", f"{self.url}/healthz").status == 200
        return False


@pytest.fixture(scope="module")
def deployment():
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="loopwatch-compose-"))).resolve()
        folder.chmod(0o755)
        deployment = Deployment(folder, cleanup, cleanup.enter_context(ModelServer(lambda call: "Hello.")))
        cleanup.callback(lambda: print(*deployment.output, sep="\n"))
        yield deployment.start()


@pytest.mark.parametrize("missing", [*SECRETS, "LOOPWATCH_PUBLIC_URL"])
def test_no_secret_has_a_default(tmp_path, missing):
    refused = configure(tmp_path, {name: "x" for name in (*SECRETS, "LOOPWATCH_PUBLIC_URL") if name != missing})
    assert refused.returncode and missing in refused.stderr


def test_the_optional_settings_and_the_prices_reach_every_part(tmp_path):
    given = {"LOOPWATCH_PRICES_FILE": "/srv/prices.csv", "LOOPWATCH_MASK": "cards", "LOOPWATCH_KEEP_TEXT": "false"}
    configured = configure(tmp_path, dict.fromkeys((*SECRETS, "LOOPWATCH_PUBLIC_URL"), "x") | given)
    for name in parts.NAMES:
        service = json.loads(configured.stdout)["services"][name]
        assert given.items() <= service["environment"].items()
        [mount] = service["volumes"]
        assert (mount["source"], mount["target"], mount["read_only"]) == ("/srv/prices.csv", "/srv/prices.csv", True)


def test_only_the_proxy_has_ports_so_the_rest_can_scale(deployment):
    services = deployment.services
    assert [name for name, service in services.items() if {"ports", "container_name"} & service.keys()] == ["proxy"]
    assert [name for name, service in services.items() if "healthcheck" not in service] == ["migrate"]


def test_postgres_takes_its_options_and_passes_its_check(deployment):
    cluster = deployment.folder / "postgres"
    owner = (cluster.stat().st_uid, cluster.stat().st_gid) if os.geteuid() == 0 else None
    program, *options = deployment.command("postgres")
    shown = deployment.run("postgres", [program, "-C", "jit", "-D", cluster, *options], **as_account(owner))
    assert shown.stdout == "off\n", shown.stderr
    assert deployment.is_healthy("postgres")


def test_check_deploy_is_clean(deployment):
    checked = deployment.run("web", ["loopwatch", "check", "--deploy", "--fail-level=WARNING"])
    assert checked.stdout == "System check identified no issues (0 silenced).\n", checked.stderr


def test_login_the_socket_and_a_long_poll_pass_through_the_proxy(deployment, browser):
    with logged_in_page(browser, deployment, ignore_https_errors=True) as page, ThreadPoolExecutor() as agent:
        assert all(cookie["secure"] for cookie in page.context.cookies() if cookie["name"] != "loopwatch_zone")
        expect(page.locator("#connection")).to_have_text("Live")
        deployment.post("/api/v1/events", {"events": failing_calls("stuck")})
        poll = agent.submit(deployment.post, "/api/v1/control", {"traces": ["stuck"], "wait": 60})
        row = page.locator('[data-trace-id="stuck"]')
        expect(row).to_contain_text("Looping")
        assert not poll.done()
        row.get_by_role("button", name="Halt").click()
        page.get_by_role("dialog").get_by_role("button", name="Halt").click()
        assert [command["action"] for command in poll.result()["commands"]] == ["halt"]


def test_a_poll_through_the_proxy_does_not_wait_for_the_process_that_takes_events(deployment):
    deployment.post("/api/v1/events", {"events": failing_calls("earlier")})
    web = deployment.processes["web"].identity["pid"]
    os.kill(web, signal.SIGSTOP)
    try:
        assert deployment.post("/api/v1/control", {"traces": ["earlier"]})["commands"] == []
    finally:
        os.kill(web, signal.SIGCONT)


def test_a_model_call_passes_through_the_proxy_to_the_gateway(deployment):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi."}]}
    answer = deployment.post("/gateway/openai/v1/chat/completions", request)
    assert answer["choices"][0]["message"]["content"] == "Hello."


def test_plain_http_serves_programs_and_sends_people_to_https(deployment):
    def get(path):
        return urllib3.request("GET", f"http://127.0.0.1:{deployment.ports['web']}{path}", redirect=False)

    assert get("/login/").headers["Location"] == f"{deployment.url}/login/"
    assert (get("/readyz").status, get("/api/v1/traces").status) == (200, 401)
    assert "max-age" in deployment.http.request("GET", f"{deployment.url}/login/").headers["Strict-Transport-Security"]


def test_each_part_stops_cleanly_and_then_fails_its_check(deployment):
    for name in PARTS:
        os.kill(deployment.processes[name].identity["pid"], signal.SIGTERM)
    for name in PARTS:
        until(lambda name=name: deployment.processes[name].exit_code is not None)
    with ThreadPoolExecutor() as probes:
        until(lambda: not any(probes.map(deployment.is_healthy, PARTS)), timeout=60)
    assert not [line for line in deployment.output if "Traceback" in line]
