"""A real `manage.py up` in a temporary folder, for the benchmarks and the screenshots."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple

import urllib3

from benchmarks import BenchmarkError
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.ports import free_port

START_SECONDS = 300
WAL_BYTES = "SELECT pg_current_wal_lsn() - '0/0'"  # So far.
ROOT = Path(__file__).resolve().parents[1]
CHECKOUT = ContextVar("checkout", default=ROOT)  # Whose code the next stack runs.


class Stack(NamedTuple):
    url: str
    password: str
    agent_key: str
    environment: dict[str, str]  # With which another process joins its database and broker.
    operator_key: str = ""
    pid: int = 0  # Of the launcher, from which every process of the stack descends.

    def send(self, events: Sequence[object]) -> None:
        headers = {"Authorization": f"Bearer {self.agent_key}"}
        patient = urllib3.Retry(total=10, read=0, allowed_methods=None, status_forcelist=[429])  # It obeys Retry-After.
        url = f"{self.url}/api/v1/events"
        answer = urllib3.request("POST", url, json={"events": events}, headers=headers, timeout=60, retries=patient)
        if answer.status != 200 or answer.json()["accepted"] != len(events):
            raise BenchmarkError(f"Ingest answered {answer.status}: {answer.data[:200]!r}")

    def get(self, path: str) -> Any:
        """An operator route's JSON, or else its text."""
        headers = {"Authorization": f"Bearer {self.operator_key}"}
        answer = urllib3.request("GET", self.url + path, headers=headers, timeout=60)
        if answer.status != 200:
            raise BenchmarkError(f"{path} answered {answer.status}: {answer.data[:200]!r}")
        return answer.json() if "json" in answer.headers["Content-Type"] else answer.data.decode()


def command(*arguments: str) -> list[str]:
    """`loopwatch ARGS` of the checkout. Run it with the options of `inside`."""
    own_python = (root := CHECKOUT.get()) / ".venv/bin/python"
    return [str(own_python) if root != ROOT and own_python.exists() else sys.executable, "-m", "loopwatch", *arguments]


def inside(environ: Mapping[str, str]) -> dict[str, Any]:
    root = CHECKOUT.get()
    return {"cwd": root, "env": {**environ, "PYTHONPATH": os.pathsep.join(map(str, (root, root / "sdk")))}}


@contextmanager
def running_stack(*options: str, port: int | None = None, variables: dict[str, str] | None = None) -> Iterator[Stack]:
    folder = Path(tempfile.mkdtemp(prefix="loopwatch-benchmark-")).resolve()
    folder.chmod(0o755)  # Under root, Postgres runs as another user.
    port, password, key = port or free_port(), secrets.token_hex(), secrets.token_hex()
    environ = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "REDIS_URL")}
    environ |= {"LOOPWATCH_INIT_PASSWORD": password, "LOOPWATCH_INIT_AGENT_KEY": key, **(variables or {})}
    environ["LOOPWATCH_INIT_OPERATOR_KEY"] = operator_key = secrets.token_hex()
    argv = command("up", "--port", str(port), "--data-dir", str(folder / "data"), *options)
    log = folder / "output.log"
    with log.open("w") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output, stdin=subprocess.DEVNULL, **inside(environ))
    try:
        deadline = time.monotonic() + START_SECONDS
        while "Loopwatch is running" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"Loopwatch did not start: {log.read_text()[-300:]!r}")
            time.sleep(0.2)
        joining = DataFolder(folder / "data").running_environment()
        yield Stack(f"http://127.0.0.1:{port}", password, key, joining, operator_key, process.pid)
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(folder)
