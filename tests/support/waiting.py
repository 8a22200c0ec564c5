import time

import pytest


def until(condition, timeout=30):
    """Return the first truthy value of `condition()`, or fail the test."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"Still {value!r} after {timeout} s")
        time.sleep(0.05)
    return value
