"""The fleet's traffic: steady requests, loops that begin and are halted, and a flood."""

import asyncio
import gzip
import itertools
import math
import os
import random
import subprocess
import tempfile
import time
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from benchmarks import BenchmarkError, traces
from benchmarks.fleet_agents import Agent, Run
from benchmarks.fleet_http import Pool
from benchmarks.stack import command, inside

AGENTS = 1_000
RUNNING = 2_000
REQUESTS_A_SECOND = 200
REQUESTS_A_TRACE = (6, 30)  # One every ten seconds, so a trace lasts one to five minutes.
PROBE_SECONDS = 2  # On average, between two loops that begin. Each is halted later.
LOOPING = 15  # At any time.
LOOP_SEEDS = 100
PATIENCE_SECONDS = 10  # A verdict or a halt that takes longer counts as never having arrived.
FLOOD_EVENTS = 1_000  # In a request: the most that the SDK sends.


@dataclass
class Probe:
    """A deciding event or a halt. Times are of the wall clock, which the browser shares."""

    run: Run
    sent_at: float


def deciding_events() -> list[int]:
    """For each loop's seed, the position at which the checkout's own engine calls it looping."""
    start: traces.Raw = {"kind": "start"}
    with tempfile.NamedTemporaryFile(suffix=".jsonl") as log:
        for seed in range(LOOP_SEEDS):
            for raw in (start, *itertools.islice(traces.looping(seed), 120)):
                log.write(msgspec.json.encode({**raw, "trace_id": str(seed)}) + b"\n")
        log.flush()
        argv = command("scan", "--json", "--no-semantic", log.name)
        scanned = subprocess.run(argv, capture_output=True, check=False, **inside(os.environ))
    found = {
        int(trace["trace_id"]): min(indexes)
        for trace in map(msgspec.json.decode, scanned.stdout.splitlines())
        if (indexes := [finding["index"] for finding in trace["findings"] if finding["level"] == "looping"])
    }
    if len(found) < LOOP_SEEDS:
        raise BenchmarkError(f"A trace that goes round was not judged to be looping. {scanned.stderr[-200:]!r}")
    return [found[seed] for seed in range(LOOP_SEEDS)]


class Load:
    def __init__(self, port: int, key: str, operator: Pool, tasks: asyncio.TaskGroup, deciding: list[int]) -> None:
        self.agents = [Agent(port, key, number) for number in range(AGENTS)]
        self.acknowledged: list[tuple[float, float]] = []  # When, and how long after the request was due.
        self.verdicts: list[Probe] = []
        self.halts: list[Probe] = []
        self.flood_answers: Counter[int] = Counter()  # By status, with 0 for none.
        self.shown: dict[str, float] = {}  # When the browser first showed each trace as looping.
        self._port, self._key, self._operator, self._tasks = port, key, operator, tasks
        self._chance = random.Random(0)
        self._numbers = itertools.count()
        self._turns: deque[Run] = deque()
        self._hurried: deque[Run] = deque()
        self._loops = itertools.cycle(enumerate(deciding))
        self._undecided: dict[Run, int] = {}  # With the number of events that each has still to send.
        self._looping: deque[Probe] = deque()

    async def begin(self) -> None:
        """Start every trace, at every stage of its life, so that they end at a steady rate from the first second."""
        for agent in self.agents:
            runs = [self._healthy(agent) for _ in range(RUNNING // AGENTS)]
            for run in runs:
                run.requests_left = 1 + self._chance.randint(1, int(run.requests_left))
            await agent.send(runs[0], [event for run in runs for event in run.next_events()])
        self._chance.shuffle(self._turns)
        for _ in range(LOOPING):
            run = self._loop()
            while run in self._undecided:
                await run.agent.send(run, self._next_events(run, time.time()))

    async def keep_sending(self) -> None:
        """An open loop: each request leaves when it is due, whether or not the earlier ones have been answered."""
        began = time.time()
        for number in itertools.count():
            due = began + number / REQUESTS_A_SECOND
            await asyncio.sleep(due - time.time())
            run = self._next_run()
            self._tasks.create_task(self._send(run, self._next_events(run, due), due))

    async def keep_probing(self) -> None:
        while True:
            self._tasks.create_task(self._hurry(self._loop()))
            await asyncio.sleep(self._chance.uniform(0, PROBE_SECONDS))
            if len(self._looping) > LOOPING and self._is_settled(self._looping[0]):
                self._tasks.create_task(self._halt(self._looping.popleft().run))
            await asyncio.sleep(self._chance.uniform(0, PROBE_SECONDS))

    async def flood(self) -> None:
        """One looping trace sends full batches back to back, and does not back off when it is refused."""
        headers = {"Authorization": f"Bearer {self._key}", "Content-Type": "application/json"}
        pool = Pool(self._port, {**headers, "Content-Encoding": "gzip"})
        raws = itertools.islice(traces.looping(), FLOOD_EVENTS - FLOOD_EVENTS % 9)  # Whole laps.
        events = [{**raw, "trace_id": "flood", "workflow": "flood"} for raw in raws]  # With no id, none is a duplicate.
        body = gzip.compress(msgspec.json.encode({"client": {"id": "flood"}, "events": events}), compresslevel=1)
        try:
            while True:
                try:
                    self.flood_answers[(await pool.post("/api/v1/events", body)).status] += 1
                except OSError:
                    self.flood_answers[0] += 1
                    await asyncio.sleep(0.01)
        finally:
            pool.close()

    def _healthy(self, agent: Agent) -> Run:
        number = next(self._numbers)
        return self._add(Run(agent, number, traces.healthy(number), self._chance.randint(*REQUESTS_A_TRACE)))

    def _loop(self) -> Run:
        seed, deciding = next(self._loops)
        run = self._add(Run(self._chance.choice(self.agents), next(self._numbers), traces.looping(seed), math.inf))
        self._undecided[run] = deciding + 1
        return run

    def _add(self, run: Run) -> Run:
        run.agent.begin(run)
        self._turns.append(run)
        return run

    def _next_run(self) -> Run:
        while True:
            if self._hurried:
                run = self._hurried.popleft()
            elif not (run := self._turns.popleft()).has_ended:
                self._turns.append(run)
            if not run.has_ended:
                return run

    def _next_events(self, run: Run, due: float) -> list[traces.Raw]:
        events = run.next_events()
        if run in self._undecided:
            self._undecided[run] -= len(events)
            if self._undecided[run] <= 0:
                del self._undecided[run]
                self.verdicts.append(Probe(run, due))
                self._looping.append(self.verdicts[-1])
        if run.has_ended:
            del run.agent.live[run.trace_id]
            if not run.halted_at:
                self._hurried.append(self._healthy(run.agent))
        return events

    async def _send(self, run: Run, events: list[traces.Raw], due: float) -> None:
        await run.agent.send(run, events)
        self.acknowledged.append((time.time(), time.time() - due))

    async def _hurry(self, run: Run) -> None:
        """A trace that goes round takes a turn a second until it is decided."""
        while run in self._undecided:
            self._hurried.append(run)
            await asyncio.sleep(1)

    def _is_settled(self, verdict: Probe) -> bool:
        return verdict.run.trace_id in self.shown or time.time() - verdict.sent_at > PATIENCE_SECONDS

    async def _halt(self, run: Run) -> None:
        self.halts.append(Probe(run, time.time()))
        with suppress(OSError):  # A halt that is not recorded never arrives, and is counted so.
            await self._operator.post(f"/api/v1/traces/{run.trace_id}/halt", b'{"reason": "It loops."}')
        await run.halted.wait()
        self._hurried.append(run)
