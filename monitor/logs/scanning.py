"""The detectors run over a log."""

from collections.abc import Callable, Iterator

import msgspec

from monitor.detection import Engine, Finding
from monitor.logs.reading import Log
from monitor.pricing import price


class Scanned(msgspec.Struct):
    trace_id: str
    events: int
    findings: list[Finding]

    @property
    def has_loop(self) -> bool:
        return any(finding.level == "looping" for finding in self.findings)


def scan(log: Log, new_engine: Callable[[], Engine]) -> Iterator[Scanned]:
    """One trace at a time, so that only one engine's state is in memory."""
    done = 0
    for trace_id, entries in log.spool.traces():
        engine = new_engine()
        for entry in entries:
            engine.feed(price(entry.event))
            done += 1
            if log.progress.is_due():
                log.progress.show("Scanning", done, (done + log.spool.folded.copies) / log.spool.size)
        yield Scanned(trace_id, engine.position, engine.take_findings())
