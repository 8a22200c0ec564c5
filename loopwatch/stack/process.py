"""One child process, with whatever it forks."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from loopwatch.stack import StackError
from loopwatch.stack.forking import Fork

GRACE_SECONDS = 10
_printing = threading.Lock()
# Stops one child when the launcher dies, even by `kill -9`. It heads the process group that the child then joins. The
# launcher writes the child's pid, with no end of line, and holds the pipe open; the kernel closes it when the launcher
# ends. It is a shell script because each Python would take 4 MB.
_GUARD = """
read -r pid
tenths=$2
if [ -n "$pid" ] && kill -s "$1" "$pid"; then
    while [ $((tenths -= 1)) -ge 0 ] && kill -0 "$pid"; do sleep 0.1; done
fi
kill -s KILL 0
"""


def say(text: str) -> None:
    # A closed terminal must not stop the launcher from draining and stopping its children.
    with _printing, suppress(OSError):
        print(text, flush=True)


@dataclass(frozen=True)
class Program:
    name: str
    argv: Sequence[str | Path]
    cwd: Path
    env: Mapping[str, str] | None = None
    account: tuple[int, int] | None = None
    """The user and group ids to run under, when they are not the launcher's."""
    stop_signal: signal.Signals = signal.SIGTERM
    before_start: Callable[[], None] | None = None
    noise: tuple[str, ...] = ()
    """Lines that hold any of these are not shown."""
    may_fork: bool = False
    """Whether it is one of our own, and may be started by `forking`."""


def as_account(account: tuple[int, int] | None) -> dict[str, Any]:
    """The arguments that make `subprocess` switch to this user and group."""
    return {"user": account[0], "group": account[1], "extra_groups": []} if account else {}


def start_guard(stop_signal: signal.Signals) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["/bin/sh", "-c", _GUARD, "loopwatch-guard", stop_signal.name.removeprefix("SIG"), str(GRACE_SECONDS * 10)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        process_group=0,
    )


def _start(program: Program, group: int) -> "subprocess.Popen[str] | Fork":
    if program.may_fork and sys.platform == "linux":
        # The process that forks may have died, or its socket been cleaned out of the temporary folder.
        with suppress(EOFError, OSError):
            return Fork(list(map(str, program.argv)), program.cwd, program.env or {}, group)
    return subprocess.Popen(
        program.argv,
        cwd=program.cwd,
        env=program.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        process_group=group,
        **as_account(program.account),
    )


class Process:
    """A running program. It has a process group of its own, so Ctrl-C reaches the launcher alone."""

    def __init__(self, program: Program, on_line: Callable[[str], None] | None = None) -> None:
        self.program = program
        if program.before_start:
            program.before_start()
        self._guard = start_guard(program.stop_signal)
        assert self._guard.stdin
        self._lifeline = self._guard.stdin
        try:
            self._child = _start(program, self._guard.pid)
        except OSError as error:
            self._guard.communicate()
            raise StackError(f"Cannot start {program.name}: {error}") from error
        self._lifeline.write(str(self._child.pid).encode())
        created = 0.0
        with suppress(psutil.NoSuchProcess):  # A fork that ends at once is reaped at once.
            created = psutil.Process(self._child.pid).create_time()
        self.identity = {
            "pid": self._child.pid,
            "created": created,
            "group": self._guard.pid,
            "signal": program.stop_signal.value,
        }
        self._reader = threading.Thread(target=self._read, args=[on_line or self.show], daemon=True)
        self._reader.start()

    def show(self, line: str) -> None:
        if not any(noise in line for noise in self.program.noise):
            say(f"{self.program.name:<9} | {line}")

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self._child.stdout
        with self._child.stdout as lines:
            for line in lines:
                on_line(line.rstrip())

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def ask_to_stop(self) -> None:
        self._child.send_signal(self.program.stop_signal)

    def finish(self, grace: float = 0) -> None:
        """Wait `grace` seconds for the child, then kill all that is left of its group, such as Celery's pool."""
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(grace)
        if self._guard.returncode is None:  # Once the guard is reaped, its id may be another group's.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
        self._child.kill()
        self._child.wait()
        self._guard.wait()
        self._lifeline.close()
        self._reader.join(2)


def stop_leftover(identity: Mapping[str, Any]) -> None:
    """Stop a child of a launcher that was killed, in case its guard is still at it or was killed too."""
    with suppress(psutil.Error, ProcessLookupError):
        child = psutil.Process(identity["pid"])
        # The pid may have gone to a stranger since, above all after a reboot.
        if abs(child.create_time() - identity["created"]) > 1 or os.getpgid(child.pid) != identity["group"]:
            return
        child.send_signal(identity["signal"])
        for _ in range(GRACE_SECONDS * 10):
            if child.status() == psutil.STATUS_ZOMBIE:
                break
            with suppress(psutil.TimeoutExpired):
                child.wait(0.1)
                break
        os.killpg(identity["group"], signal.SIGKILL)
