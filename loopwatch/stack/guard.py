"""Stops one child when the launcher dies, even by `kill -9`.

Run as `guard.py SIGNAL GRACE`, at the head of the process group that the child then joins. The launcher writes the
child's pid to standard input and holds the pipe open; the kernel closes it when the launcher ends.
"""

import os
import signal
import sys
import time


def main(stop_signal: int, grace: float) -> None:
    pid = sys.stdin.read()
    try:
        if pid:
            os.kill(int(pid), stop_signal)
            deadline = time.monotonic() + grace
            while time.monotonic() < deadline:
                os.kill(int(pid), 0)
                time.sleep(0.05)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]))
