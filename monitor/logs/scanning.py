"""The detectors run over a log."""

from collections.abc import Callable, Iterator
from itertools import chain, islice

import msgspec

from monitor.detection import Engine, Finding, Settings
from monitor.ingest.pricing import price
from monitor.logs.reading import Log


class Scanned(msgspec.Struct):
    trace_id: str
    events: int
    findings: list[Finding]

    @property
    def has_loop(self) -> bool:
        return any(finding.level == "looping" for finding in self.findings)


def scan(log: Log, new_engine: Callable[[Settings], Engine]) -> Iterator[Scanned]:
    """One trace at a time, so that only one engine's state is in memory."""
    done = 0
    for trace_id, entries in log.spool.traces():
        first = list(islice(entries, 1))
        engine = new_engine(next((entry.settings for entry in first if entry.settings), Settings()))
        for entry in chain(first, entries):
            engine.feed(price(entry.event))
            done += 1
            if log.progress.is_due():
                log.progress.show("Scanning", done, (done + log.spool.folded.copies) / log.spool.size)
        yield Scanned(trace_id, engine.position, engine.take_findings())
