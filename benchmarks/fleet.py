"""A fleet on a real stack: how soon verdicts show and halts arrive, alone and beside a flood, and what it all costs.

A figure is flat if its median over the last quarter of the run is at most 10% above its median over the second
quarter, the first being left to caches that fill. The lag, which is near zero, may also rise by a quarter of a second.
"""

import asyncio
import math
import resource
import statistics
import time
from collections.abc import Coroutine, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psycopg
import uvloop

from benchmarks import BenchmarkError, Row
from benchmarks.fleet_agents import EVENTS_A_REQUEST
from benchmarks.fleet_boards import SocketBoard, keep_reading, open_board
from benchmarks.fleet_http import Pool
from benchmarks.fleet_load import AGENTS, PATIENCE_SECONDS, REQUESTS_A_SECOND, RUNNING, Load, Probe, deciding_events
from benchmarks.fleet_usage import Usage, usage
from benchmarks.stack import WAL_BYTES, Stack, running_stack

MINUTES = 10
BOARDS = 20
VERDICT_MS, HALT_MS, MEGABYTES, CORES = 500, 100, 700, 1
FLOOD_TIMES = 2  # What a flood may do to the two delays.
FLAT, LAG_SLACK_SECONDS = 1.1, 0.25
RATE_SHARE = 0.98  # Of the requests that were due. With fewer answered, the load was not the one named.
FLOOD_SECONDS = 120  # Or as long as the steady part, if that is shorter.
_SETTLE_SECONDS = 5
_OPEN_FILES = 16_384

_LAG = "SELECT coalesce(extract(epoch FROM now() - min(since)), 0)::float FROM monitor_backlog"
_RUNNING = "SELECT count(*) FROM monitor_trace WHERE status = 'running'"


class Phase(NamedTuple):
    usages: list[Usage]
    lags: list[float]
    polls: int
    failures: int
    refreshes: int  # Of the socket that had the fewest.
    running: int
    logged: float  # Bytes of write-ahead log.

    @property
    def seconds(self) -> float:
        return self.usages[-1].at - self.usages[0].at

    def holds(self, moment: float) -> bool:
        return self.usages[0].at <= moment < self.usages[-1].at


def run(minutes: float = MINUTES, port: int | None = None) -> Iterator[Row]:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))
    with running_stack(port=port) as stack:
        try:
            load, steady, flooded = uvloop.run(_measure(stack, minutes * 60))
        except* BenchmarkError as errors:
            raise errors.exceptions[0] from None
    name = "Fleet" if minutes >= MINUTES else f"Fleet (SHORT RUN, {60 * minutes:.0f} s)"
    yield from _phase_rows(name, load, steady)
    yield from _lasting_rows(name, steady, is_short=minutes < MINUTES)
    yield from _phase_rows(f"{name} and a flood", load, flooded, is_flooded=True)
    answers = ", ".join(f"{count:,} × {status or 'none'}" for status, count in sorted(load.flood_answers.items()))
    yield Row(f"{name} and a flood: answers to its batches", answers)


async def _measure(stack: Stack, seconds: float) -> tuple[Load, Phase, Phase]:
    port, deciding = urlsplit(stack.url).port or 80, deciding_events()
    operator = Pool(port, {"Authorization": f"Bearer {stack.operator_key}", "Content-Type": "application/json"})
    db = await psycopg.AsyncConnection.connect(stack.environment["DATABASE_URL"], autocommit=True)
    async with db, open_board(stack) as page, asyncio.TaskGroup() as tasks:
        load = Load(port, stack.agent_key, operator, tasks, deciding)
        await load.begin()
        await _catch_up(db)
        cookie = "; ".join(f"{each['name']}={each['value']}" for each in await page.context.cookies())
        boards = [SocketBoard(stack.url, cookie) for _ in range(BOARDS - 1)]
        before = asyncio.all_tasks()
        for agent in load.agents:
            tasks.create_task(agent.keep_polling())
            tasks.create_task(agent.keep_covering())
            await asyncio.sleep(0.003)
        work: list[Coroutine[Any, Any, None]] = [keep_reading(page, load.shown), load.keep_sending()]
        for job in (*work, load.keep_probing(), *(board.keep_watching() for board in boards)):
            tasks.create_task(job)
        await asyncio.sleep(_SETTLE_SECONDS)

        steady = await _phase(stack, db, load, boards, seconds)
        await _await_probes(load, steady)
        tasks.create_task(load.flood())
        flooded = await _phase(stack, db, load, boards, min(seconds, FLOOD_SECONDS))
        await _await_probes(load, flooded)
        for task in asyncio.all_tasks() - before:
            task.cancel()
    for pool in (operator, *(pool for agent in load.agents for pool in agent.pools.values())):
        pool.close()
    return load, steady, flooded


async def _ask(db: psycopg.AsyncConnection, query: str) -> float:
    return float((await (await db.execute(query.encode())).fetchall())[0][0])


async def _catch_up(db: psycopg.AsyncConnection) -> None:
    deadline = time.monotonic() + 300
    while await _ask(db, _LAG):
        if time.monotonic() > deadline:
            raise BenchmarkError("The workers did not analyse the first events in 5 minutes.")
        await asyncio.sleep(0.5)


async def _phase(
    stack: Stack, db: psycopg.AsyncConnection, load: Load, boards: list[SocketBoard], seconds: float
) -> Phase:
    for agent in load.agents:
        agent.polls = agent.failures = 0
    for board in boards:
        board.refreshes = 0
    usages, lags = [await asyncio.to_thread(usage, stack.pid)], []
    logged = await _ask(db, WAL_BYTES)
    gap = min(seconds / 2, 15)  # Reading PSS walks every page of every process.
    while (left := usages[0].at + seconds - time.time()) > 1:
        until = time.time() + min(gap, left)
        while time.time() < until:
            lags.append(await _ask(db, _LAG))
            await asyncio.sleep(0.5)
        usages.append(await asyncio.to_thread(usage, stack.pid))
    polls, failures = sum(agent.polls for agent in load.agents), sum(agent.failures for agent in load.agents)
    refreshes, running = min(board.refreshes for board in boards), int(await _ask(db, _RUNNING))
    return Phase(usages, lags, polls, failures, refreshes, running, await _ask(db, WAL_BYTES) - logged)


async def _await_probes(load: Load, phase: Phase) -> None:
    """Under the same load, so that the last probes of a phase are treated as the others were."""
    deadline = time.monotonic() + PATIENCE_SECONDS + 1
    while time.monotonic() < deadline and any(math.inf in delays for delays in _delays(load, phase)):
        await asyncio.sleep(0.5)


def _delays(load: Load, phase: Phase) -> tuple[list[float], list[float]]:
    def delay(probe: Probe, arrived_at: float | None) -> float:
        seconds = math.inf if arrived_at is None else arrived_at - probe.sent_at
        if seconds < 0:
            raise BenchmarkError("A verdict or a halt arrived before it was caused.")
        return seconds if seconds <= PATIENCE_SECONDS else math.inf

    return (
        [delay(probe, load.shown.get(probe.run.trace_id)) for probe in load.verdicts if phase.holds(probe.sent_at)],
        [delay(probe, probe.run.halted_at) for probe in load.halts if phase.holds(probe.sent_at)],
    )


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank."""
    return sorted(values)[math.ceil(share * len(values)) - 1] if values else math.inf


def latency(measure: str, delays: Sequence[float], target_ms: int) -> Row:
    """One that never arrived is infinite, and misses the target whatever the others did."""
    median, p95 = (1000 * percentile(delays, share) for share in (0.5, 0.95))
    lost = sum(map(math.isinf, delays))
    result = f"p95 {p95:,.0f} ms, median {median:,.0f} ms, of {len(delays)}"
    result += f"; {lost} not within {PATIENCE_SECONDS} s" if lost else ""
    return Row(measure, result, f"p95 under {target_ms:,} ms", p95 < target_ms and not lost, p95)


def flatness(measure: str, values: Sequence[float], unit: str, slack: float = 0) -> Row:
    quarter = len(values) // 4
    early, late = statistics.median(values[quarter : 2 * quarter]), statistics.median(values[-quarter:])
    target = f"flat: up at most {FLAT - 1:.0%}" + (f" and {slack} {unit}" if slack else "")
    result = f"{early:.3g} → {late:.3g} {unit}"
    return Row(f"{measure}, second → last quarter", result, target, late <= early * FLAT + slack)


def _phase_rows(name: str, load: Load, phase: Phase, is_flooded: bool = False) -> Iterator[Row]:
    verdicts, halts = _delays(load, phase)
    times = FLOOD_TIMES if is_flooded else 1
    yield latency(f"{name}: deciding event → verdict in the browser", verdicts, times * VERDICT_MS)
    yield latency(f"{name}: Halt → delivered at the poll", halts, times * HALT_MS)
    waits = [wait for at, wait in load.acknowledged if phase.holds(at)]
    rate = len(waits) / phase.seconds
    result = f"{rate:.0f}/s, p95 {1000 * percentile(waits, 0.95):,.0f} ms; {phase.failures:,} requests or polls failed"
    yield Row(f"{name}: ingest requests", result, f"{REQUESTS_A_SECOND}/s", rate >= REQUESTS_A_SECOND * RATE_SHARE)
    result = f"{phase.running:,} running, {phase.polls / phase.seconds:.0f} polls/s"
    result += f", each board refreshed {phase.refreshes / phase.seconds:.1f} times/s"
    yield Row(f"{name}: {AGENTS:,} processes, {RUNNING:,} traces, {BOARDS} boards", result)
    if not phase.refreshes:
        yield Row(f"{name}: boards", "one was never refreshed", "all live", False)
    first, last = phase.usages[0].cpu, phase.usages[-1].cpu
    cores = {part: (last[part] - first.get(part, 0)) / phase.seconds for part in last}
    yield Row(f"{name}: CPU, in cores", _by_part(cores, ".2f"))
    if not is_flooded:
        used = sum(figure for part, figure in cores.items() if part not in ("load", "browser"))
        yield Row(f"{name}: CPU of the stack", f"{used:.2f} cores", f"{CORES} core", used <= CORES, used)
        logged = phase.logged / (len(waits) * EVENTS_A_REQUEST or 1)
        yield Row(f"{name}: write-ahead log", f"{logged:,.0f} bytes an event", value=logged)


def _lasting_rows(name: str, phase: Phase, is_short: bool) -> Iterator[Row]:
    totals = [sum(each.megabytes.values()) for each in phase.usages]
    most = max(totals)
    yield Row(f"{name}: PSS at its highest", f"{most:,.0f} MB", f"under {MEGABYTES} MB", most < MEGABYTES, most)
    yield Row(f"{name}: PSS at the end, in MB", _by_part(phase.usages[-1].megabytes, ".0f"))
    yield Row(f"{name}: analysis lag", f"median {statistics.median(phase.lags):.2f} s, most {max(phase.lags):.2f} s")
    if is_short:
        yield Row(f"{name}: flat PSS and lag", f"not judged in under {MINUTES} minutes")
    else:
        yield flatness(f"{name}: PSS", totals, "MB")
        yield flatness(f"{name}: analysis lag", phase.lags, "s", LAG_SLACK_SECONDS)


def _by_part(figures: dict[str, float], form: str) -> str:
    return ", ".join(f"{part} {figure:{form}}" for part, figure in sorted(figures.items(), key=lambda item: -item[1]))
