"""Files of JSON Lines, read into traces."""

import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import IO

import msgspec

from monitor import limits
from monitor.events import Event, InvalidEvent, clean_event

REPORTED_LINES = 100  # Per file. The rest are counted.

Warn = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Entry:
    event: Event
    file: str
    line: int


@dataclass
class Log:
    entries: list[Entry] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # One sentence for each file that could not be used in full.

    def traces(self) -> dict[str, list[Entry]]:
        """Each trace in position order. An id seen twice counts once, as it does on the server."""
        traces: dict[str, list[Entry]] = {}
        for entry in self.entries:
            traces.setdefault(entry.event.trace_id, []).append(entry)
        for trace_id, entries in traces.items():
            if all(entry.event.ts is not None for entry in entries):
                entries.sort(key=lambda entry: entry.event.ts or 0)
            first: dict[str | None, Entry] = {}
            for entry in entries:
                first.setdefault(entry.event.id, entry)
            traces[trace_id] = list(first.values())
        return traces

    def interleaved(self) -> Iterator[Entry]:
        """Each trace in position order, taking turns as they did in the files."""
        queues = {trace_id: iter(entries) for trace_id, entries in self.traces().items()}
        for turn in self.entries:
            if entry := next(queues[turn.event.trace_id], None):
                yield entry


def read_log(paths: Iterable[str], warn: Warn) -> Log:
    """Read every file, `-` being standard input. Broken lines go to `warn` and cost nothing else."""
    log = Log()
    for path in paths:
        name, before = "standard input" if path == "-" else path, len(log.entries)
        try:
            with _open(path) as stream:
                for entry in _entries(stream, name, warn):
                    log.entries.append(entry)
        except (OSError, EOFError, zlib.error) as error:
            log.unreadable.append(f"cannot read {name}: {getattr(error, 'strerror', None) or error}")
        else:
            if len(log.entries) == before:
                log.unreadable.append(f"no events in {name}: expected UTF-8 text with one JSON event on each line")
    return log


def _open(path: str) -> IO[str]:
    if path == "-":
        return io.TextIOWrapper(sys.stdin.buffer, encoding="utf-8-sig", errors="replace")
    if path.lower().endswith(".gz"):
        return gzip.open(path, "rt", encoding="utf-8-sig", errors="replace")
    return open(path, encoding="utf-8-sig", errors="replace")


def _entries(stream: IO[str], name: str, warn: Warn) -> Iterator[Entry]:
    running: dict[str, bytes] = {}
    broken = 0
    for number, line in enumerate(_lines(stream), start=1):
        if line.isspace():
            continue
        try:
            event = _parse(line)
        except InvalidEvent as error:
            broken += 1
            if broken <= REPORTED_LINES:
                warn(f"{name}, line {number}: {error}")
            continue
        # Chained, so that the tenth copy of a step has another id than the first, and the same one on every reading.
        chain = running.get(event.trace_id, b"") + msgspec.json.encode(event, order="sorted")
        running[event.trace_id] = blake2b(chain, digest_size=16).digest()
        event.id = event.id or running[event.trace_id].hex()
        yield Entry(event, name, number)
    if broken > REPORTED_LINES:
        warn(f"{name}: {broken - REPORTED_LINES:,} more broken lines")


def _lines(stream: IO[str]) -> Iterator[str]:
    """Lines, with no more of an overlong one than it takes to refuse it."""
    while line := stream.readline(limits.BODY_BYTES + 1):
        yield line
        while line and not line.endswith("\n"):
            line = stream.readline(limits.BODY_BYTES)


def _parse(line: str) -> Event:
    if len(line) > limits.BODY_BYTES:
        raise InvalidEvent(f"longer than the limit of {limits.BODY_BYTES // limits.MIB} MiB")
    try:
        raw = json.loads(line.lstrip("\ufeff"))  # Files joined by `cat` keep each one's byte order mark.
    except json.JSONDecodeError as error:
        raise InvalidEvent(f"not JSON ({error.msg}, column {error.colno})") from None
    except (ValueError, RecursionError):
        raise InvalidEvent("a number is too long or a value is nested too deeply") from None
    return clean_event(raw)
