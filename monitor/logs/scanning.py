"""The detectors run over a log, and their findings laid out for a terminal."""

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from monitor.detection import Engine, Finding, Settings
from monitor.logs.reading import Log
from monitor.pricing import price


class Scanned(msgspec.Struct):
    trace_id: str
    events: int
    findings: list[Finding]

    @property
    def has_loop(self) -> bool:
        return any(finding.level == "looping" for finding in self.findings)


def scan(log: Log) -> list[Scanned]:
    scanned = []
    for trace_id, entries in log.traces().items():
        engine = Engine(Settings())
        for entry in entries:
            engine.feed(price(entry.event))
        scanned.append(Scanned(trace_id, engine.position, engine.take_findings()))
    return scanned


def printable(text: str) -> str:
    """Control characters spelled out, so that a name in a log cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def show(scanned: list[Scanned], console: Console) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, leading=1)
    table.add_column("Trace", overflow="fold", max_width=32)
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Finding", overflow="fold")
    for trace in sorted(scanned, key=lambda trace: not trace.has_loop):
        for finding in trace.findings:
            table.add_row(Text(printable(trace.trace_id)), _verdict(finding), _explanation(finding))
    if table.rows:
        console.print(table)
        console.print()
    looping = sum(trace.has_loop for trace in scanned)
    suspect = sum(bool(trace.findings) for trace in scanned) - looping
    events = sum(trace.events for trace in scanned)
    console.print(Text(f"Traces: {len(scanned):,}. Events: {events:,}. Looping: {looping:,}. Suspect: {suspect:,}."))


def _verdict(finding: Finding) -> Text:
    style = "bold red" if finding.level == "looping" else "yellow"
    verdict = Text.assemble((finding.level, style), f" at #{finding.index}\nsince #{finding.onset}")
    if finding.recovered_at is not None:
        verdict.append(f"\nrecovered at #{finding.recovered_at}", "green")
    if finding.wasted_tokens:
        verdict.append(f"\n{finding.wasted_tokens:,} tokens")
    if finding.wasted_usd is not None:
        verdict.append(f"\n${finding.wasted_usd:,.4f}")
    return verdict


def _explanation(finding: Finding) -> Text:
    return Text.assemble((printable(finding.summary), "bold"), f"\nCause: {finding.cause}\nFix: {finding.fix}")
