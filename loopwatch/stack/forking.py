"""Starts the Python parts of `up` as forks of one process that has loaded their code.

So they share most of it in memory, and one that dies is back at once. On Linux only: macOS's own libraries do not
survive a fork.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["loopwatch.stack.loaded"])


class Fork:
    """Like a `Popen` of `python -m MODULE ARGS`. Django's settings are those of this process's own environment."""

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], group: int) -> None:
        reading, writing = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=[argv, env, group, writing])
        with reading, writing, contextlib.chdir(cwd):
            self._process.start()
            self.stdout = open(os.dup(reading.fileno()), errors="replace")  # noqa: SIM115
        assert self._process.pid
        self.pid = self._process.pid

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self, timeout: float | None = None) -> None:
        self._process.join(timeout)
        if timeout is not None and self.poll() is None:
            raise subprocess.TimeoutExpired(self._process.name, timeout)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def stop() -> None:
    """Once every part has ended. The process that forks, and its helper, would outlast this one by a moment."""
    for child in psutil.Process().children():  # A shell may have left others, such as a `tee` or a tunnel.
        with contextlib.suppress(psutil.NoSuchProcess):
            if sys.platform == "linux" and "from multiprocessing." in " ".join(child.cmdline()):
                child.kill()
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # Since 3.12.10, Python insists on reaping.


def _run(argv: Sequence[str], env: Mapping[str, str], group: int, output: Connection) -> None:
    os.setpgid(0, group)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with output:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(output.fileno(), stream.fileno())
    os.environ.update(env)
    import_module("setproctitle").setproctitle(" ".join(argv))  # It is installed only on Linux.
    _, _, module, *arguments = argv
    sys.argv[1:], sys.path[0] = arguments, os.getcwd()
    runpy.run_module(module, run_name="__main__", alter_sys=True)
