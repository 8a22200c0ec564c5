"""Interrupts Python code that spins."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

CPU_SECONDS = 5.0  # A turn takes under a tenth of that, and opening the embedding model about one.


class TookTooLong(BaseException):
    """Not an `Exception`, which the spinning code might catch."""


def _interrupt(*_: object) -> None:
    raise TookTooLong


@cache
def _install() -> None:
    signal.signal(signal.SIGVTALRM, _interrupt)


@contextmanager
def watching() -> Iterator[None]:
    """Raises `TookTooLong` in the block after `CPU_SECONDS` of CPU time, which a busy machine does not stretch.

    Only the main thread can be interrupted.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    _install()
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
