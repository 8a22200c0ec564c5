"""Loopwatch's speed and memory against its targets. Run `python -m benchmarks` on an idle machine."""

from typing import NamedTuple


class BenchmarkError(Exception):
    """A benchmark cannot run, or did not measure what it says. The message is one line."""


class Row(NamedTuple):
    measure: str
    result: str
    target: str = ""
    met: bool | None = None  # None for a figure that has no target.
