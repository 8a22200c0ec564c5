"""Simulated agent processes. They send and poll as the SDK does, with its waits and a pool of connections a route."""

import asyncio
import itertools
import random
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from benchmarks import BenchmarkError, traces
from benchmarks.fleet_http import Answer, Pool

WAIT_SECONDS = 25
COVER_SECONDS = 2
IDLE_SECONDS = 1.0
LINGER_SECONDS = 60
RETRY_SECONDS = 0.25
EVENTS_A_REQUEST = 3
WORKFLOWS = 20


class Run:
    """One trace. It ends after `requests` requests, or when it is halted."""

    def __init__(self, agent: "Agent", number: int, story: Iterator[traces.Raw], requests: float) -> None:
        self.agent = agent
        self.trace_id = uuid.uuid4().hex
        self.requests_left = requests
        self.has_ended = False
        self.halted_at: float | None = None  # When a poll brought the halt.
        self.halted = asyncio.Event()
        self.sending = asyncio.Lock()  # The SDK sends in order.
        start: traces.Raw = {"kind": "start", "workflow": f"workflow-{number % WORKFLOWS}", "version": "1.0"}
        self._story = itertools.chain([start], story)
        self._ids = itertools.count()

    def next_events(self) -> list[traces.Raw]:
        raws = list(itertools.islice(self._story, EVENTS_A_REQUEST))
        self.requests_left -= 1
        if self.halted_at or self.requests_left <= 0:
            raws[-1] = {"kind": "end", "status": "halted" if self.halted_at else "completed"}
            self.has_ended = True
        return [self._stamped(raw) for raw in raws]

    def _stamped(self, raw: traces.Raw) -> traces.Raw:
        event = {**raw, "trace_id": self.trace_id, "id": f"{self.agent.id[:12]}-{next(self._ids)}", "ts": time.time()}
        return {**event, "model": "gpt-4o"} if raw["kind"] == "llm" else event


class Agent:
    def __init__(self, port: int, key: str, number: int) -> None:
        self.id = uuid.uuid4().hex
        self.client = {"id": self.id, "host": f"host-{number // 20}", "pid": 1000 + number}
        self.live: dict[str, Run] = {}
        self.polls = 0
        self.failures = 0
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        self.pools = {path: Pool(port, headers) for path in ("/api/v1/events", "/api/v1/control")}
        self._listed: set[str] = set()
        self._seen: dict[int, float] = {}
        self._has_new_run = asyncio.Event()

    def begin(self, run: Run) -> None:
        self.live[run.trace_id] = run
        self._has_new_run.set()

    async def send(self, run: Run, events: list[traces.Raw]) -> None:
        """Returns once they are acknowledged."""
        body = msgspec.json.encode({"client": self.client, "events": events})
        async with run.sending:
            while not (answer := await self._post("/api/v1/events", body)):
                await asyncio.sleep(RETRY_SECONDS)
        if rejected := msgspec.json.decode(answer.body)["rejected"]:
            raise BenchmarkError(f"Ingest rejected an event: {rejected[0]}")

    async def keep_polling(self) -> None:
        # Processes that started at different times renew their polls at different times.
        wait = random.uniform(0, WAIT_SECONDS)
        while True:
            began = time.monotonic()
            self._listed = set(self.live)
            if not await self._poll(wait, list(self.live)):
                await asyncio.sleep(began + IDLE_SECONDS - time.monotonic())
            wait = WAIT_SECONDS

    async def keep_covering(self) -> None:
        """Short polls for the runs begun since the long one."""
        while await self._has_new_run.wait():
            self._has_new_run.clear()
            await asyncio.sleep(random.uniform(0, IDLE_SECONDS))
            while unlisted := [trace_id for trace_id in self.live if trace_id not in self._listed]:
                began = time.monotonic()
                if not await self._poll(COVER_SECONDS, unlisted):
                    await asyncio.sleep(began + COVER_SECONDS - time.monotonic())

    async def _poll(self, wait: float, listed: list[str]) -> bool:
        """Returns whether a command came."""
        self._seen = {command: at for command, at in self._seen.items() if at > time.time() - LINGER_SECONDS}
        request = {"traces": listed, "seen": list(self._seen), "wait": wait, "client": self.client, "blocks": []}
        if not (answer := await self._post("/api/v1/control", msgspec.json.encode(request))):
            return False
        self.polls += 1
        commands = msgspec.json.decode(answer.body)["commands"]
        for command in commands:
            self._seen[command["id"]] = time.time()
            if command["action"] == "halt" and (run := self.live.get(command["trace_id"])):
                run.halted_at = run.halted_at or time.time()
                run.halted.set()
        return bool(commands)

    async def _post(self, path: str, body: bytes) -> Answer | None:
        with suppress(OSError):
            if (answer := await self.pools[path].post(path, body)).status == 200:
                return answer
        self.failures += 1
        return None
