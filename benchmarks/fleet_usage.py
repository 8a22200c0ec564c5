"""What each part of a stack, and of the load on it, takes of the machine."""

import os
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import psutil

_PARTS = {"loopwatch.serve": "web", "worker-": "analysis", "chores-": "chores", "beat": "scheduler"}


class Usage(NamedTuple):
    at: float
    cpu: dict[str, float]  # Seconds so far, by part.
    megabytes: dict[str, float]  # PSS, of the stack's parts alone.


def usage(launcher: int) -> Usage:
    cpu: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    root, this = psutil.Process(launcher), psutil.Process()
    ours = {root, *root.children(recursive=True)}
    for process in (this, *this.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            part = _part(process) if process in ours else "load" if process.pid == os.getpid() else "browser"
            times = process.cpu_times()
            cpu[part] += round(1000 * (times.user + times.system))
            if part == "Postgres":  # Its backends come and go.
                cpu[part] += round(1000 * (times.children_user + times.children_system))
            if process in ours:
                memory[part] += process.memory_full_info().pss
    return Usage(time.time(), {k: v / 1e3 for k, v in cpu.items()}, {k: v / 1e6 for k, v in memory.items()})


def _part(process: psutil.Process) -> str:
    name, title = process.name(), " ".join(process.cmdline())
    if name.startswith("postgres"):
        return "Postgres"
    if name.startswith("valkey"):
        return "broker"
    if (parent := process.parent()) and "loopwatch.serve" in " ".join(parent.cmdline()):
        eldest = min(parent.children(), key=lambda one: (one.create_time(), one.pid))
        return "control" if process == eldest else "boards"
    return next((part for word, part in _PARTS.items() if word in title), "launcher")
