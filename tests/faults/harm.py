"""Ways to hurt the processes of a stack that a test has started."""

import signal
from contextlib import contextmanager, suppress

import psutil
import psycopg

from tests.faults.load import PATIENCE
from tests.stack.checks import alive, descendants
from tests.support.waiting import until

# A worker that has moved its traces' cursors, and waits to store their findings.
_IN_MID_TASK = """
    SELECT client_port FROM pg_stat_activity
    WHERE pid IN (SELECT pid FROM pg_locks WHERE relation = 'monitor_finding'::regclass AND NOT granted)
    AND pid IN (SELECT pid FROM pg_locks WHERE relation = 'monitor_analysis'::regclass AND mode = 'RowExclusiveLock')
"""


def family(stack, *names):
    heads = [psutil.Process(stack.pid_of(name)) for name in names]
    return [process for head in heads for process in (head, *head.children(recursive=True))]


def control(stack):
    """The web part's process that has the port."""
    listening = (one for one in family(stack, "web") if any(c.status == "LISTEN" for c in one.net_connections()))
    return next(listening)


def kill(processes):
    """All at one instant: none gets to see another go."""
    for how in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(how)
    until(lambda: not alive(processes))


def kill_everything(stack):
    kill([psutil.Process(stack.process.pid), *descendants(stack)])
    stack.stop()


@contextmanager
def frozen(pid):
    process = psutil.Process(pid)
    process.suspend()
    try:
        yield
    finally:
        process.resume()


@contextmanager
def down(stack, *names):
    """Kill these, and keep the launcher from restarting them until the block ends."""
    with frozen(stack.process.pid):
        kill(family(stack, *names))
        yield


def local_ports(process):
    return {connection.laddr.port for connection in process.net_connections()}


@contextmanager
def worker_in_mid_task(stack):
    """Yields a process of the worker, held by a lock in the middle of a transaction that has written."""
    with psycopg.connect(stack.database_url) as db:

        def held():
            db.rollback()  # Lets go of whatever else the last try caught, such as a sweep.
            db.execute("LOCK monitor_finding IN SHARE MODE")
            db.execute("SELECT pg_sleep(0.5)")
            ports = {port for (port,) in db.execute(_IN_MID_TASK)}
            return [process for process in family(stack, "worker") if ports & local_ports(process)]

        yield until(held, PATIENCE)[0]
