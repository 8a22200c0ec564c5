"""What the gateway adds to a model call, beside a direct call and LiteLLM's proxy, and what open streams cost it.

The three ways take turns with the same request, so that a change in the machine's speed falls on all of them.
"""

import asyncio
import http.client
import json
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil
import psycopg

from benchmarks import BenchmarkError, Row
from benchmarks.gateway_model import PACE_SECONDS, SLOW_WORDS
from benchmarks.stack import Stack, running_stack
from benchmarks.traces import prose
from loopwatch.stack.folder import DataFolder
from loopwatch.stack.ports import free_port

SMALL_CALLS = 200
LARGE_CALLS = 60
WARM_UP_CALLS = 10
HISTORY_BYTES = 1_000_000
STREAMS = 500
STREAM_HISTORY_BYTES = 100_000
TARGET_MS = 5
TARGET_MEGABYTES = 300

_ROOT = Path(__file__).parents[1]
_LITELLM = _ROOT / ".venv/litellm/bin/litellm"
_OFFLINE = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "POLICY_TEMPLATES")  # Each is else downloaded.
_REST_SECONDS = 0.03  # After a call, in which its proxy finishes recording it.
_START_SECONDS = 60

Message = dict[str, object]


class _Way(NamedTuple):
    name: str
    port: int
    prefix: str = ""
    key: str = "sk-" + "benchmark" * 4

    @property
    def path(self) -> str:
        return f"{self.prefix}/v1/chat/completions"

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}", "Content-Type": "application/json"}


def run() -> Iterator[Row]:
    if not _LITELLM.exists():
        raise BenchmarkError("LiteLLM's proxy is not installed. Run `scripts/install benchmarks`.")
    direct, litellm, chance = _Way("direct", free_port()), _Way("LiteLLM", free_port()), random.Random(0)
    upstream = {"LOOPWATCH_GATEWAY_MODEL_URL": f"http://127.0.0.1:{direct.port}"}
    model = [sys.executable, "-m", "benchmarks.gateway_model", str(direct.port)]
    upstream["LOOPWATCH_GATEWAY_MODEL_KEY"] = direct.key
    with _serving(direct, model, _ROOT, {}), running_stack(variables=upstream) as stack:
        gateway = _Way("the gateway", urlsplit(stack.url).port or 0, "/gateway/model", stack.agent_key)
        with _litellm(litellm, direct):
            small = (_history(chance, 0) for _ in range(WARM_UP_CALLS + SMALL_CALLS))
            yield from _first_bytes("a small request", (direct, gateway, litellm), small)
            large = _growing(chance, _history(chance, HISTORY_BYTES), WARM_UP_CALLS + LARGE_CALLS)
            yield from _first_bytes("a history of 1 MB", (direct, gateway, litellm), large)
        yield from _open_streams(stack, gateway, chance)
        _check_recorded(stack, 2 * WARM_UP_CALLS + SMALL_CALLS + LARGE_CALLS + STREAMS)


def _first_bytes(what: str, ways: Sequence[_Way], histories: Iterator[list[Message]]) -> Iterator[Row]:
    with ExitStack() as cleanup:
        connections = [http.client.HTTPConnection("127.0.0.1", way.port, timeout=30) for way in ways]
        for connection in connections:
            cleanup.enter_context(closing(connection))
        bodies = (_body("gpt-4o", history) for history in histories)
        rounds = [[_first_byte(*pair, body) for pair in zip(ways, connections, strict=True)] for body in bodies]
    direct, *proxied = zip(*rounds[WARM_UP_CALLS:], strict=True)
    ours, theirs = ([own - base for own, base in zip(times, direct, strict=True)] for times in proxied)
    added, theirs_added = statistics.median(ours), statistics.median(theirs)
    yield Row(f"First byte, {what}: direct", _spread(direct))
    yield Row("  added by LiteLLM's proxy", _spread(theirs))
    target = f"{TARGET_MS} ms, and under half of LiteLLM's"
    yield Row("  added by the gateway", _spread(ours), target, added <= TARGET_MS and added < theirs_added / 2)


def _first_byte(way: _Way, connection: http.client.HTTPConnection, body: bytes) -> float:
    """Milliseconds from the start of the request to the first byte of the answer's body."""
    began = time.perf_counter()
    connection.request("POST", way.path, body, way.headers)
    answer = connection.getresponse()
    first = answer.read(1)
    took = time.perf_counter() - began
    if b"[DONE]" not in (text := first + answer.read()) or answer.status != 200:
        raise BenchmarkError(f"The call through {way.name} got {answer.status}: {text[:200]!r}")
    time.sleep(_REST_SECONDS)
    return took * 1000


def _spread(times: Sequence[float]) -> str:
    return f"median {statistics.median(times):.1f} ms, p95 {statistics.quantiles(times, n=20)[-1]:.1f} ms"


def _open_streams(stack: Stack, way: _Way, chance: random.Random) -> Iterator[Row]:
    children = DataFolder(Path(stack.environment["LOOPWATCH_DATA_DIR"])).recorded()["children"]
    process = psutil.Process(children["gateway"]["pid"])
    shared = _history(chance, STREAM_HISTORY_BYTES)[2:]
    bodies = [_body("slow", _history(chance, 0) + shared) for _ in range(STREAMS)]
    before = process.memory_info().rss / 1e6
    spans, peak = asyncio.run(_stream_all(way, bodies, process))
    if max(began for began, _ in spans) >= min(ended for _, ended in spans):
        raise BenchmarkError(f"The {STREAMS} streams were never all open at once.")
    longest = max(ended - began for began, ended in spans)
    what = f"{STREAMS} open streams of {SLOW_WORDS * PACE_SECONDS:.0f} s, each with a history of 100 kB"
    yield Row(what, f"all complete, the longest in {longest:.1f} s")
    memory = f"{before:.0f} MB before, {peak:.0f} MB at most"
    yield Row("  the gateway's one process, RSS", memory, f"{TARGET_MEGABYTES} MB", peak <= TARGET_MEGABYTES)


async def _stream_all(way: _Way, bodies: list[bytes], one: psutil.Process) -> tuple[list[tuple[float, float]], float]:
    """When each stream's first and last words came, and the most megabytes that the process held meanwhile."""
    streams, peak = asyncio.gather(*(_stream(way, body) for body in bodies)), 0
    while not streams.done():
        peak = max(peak, one.memory_info().rss)
        await asyncio.wait([streams], timeout=0.1)
    return streams.result(), peak / 1e6


async def _stream(way: _Way, body: bytes) -> tuple[float, float]:
    headers = way.headers | {"Host": f"127.0.0.1:{way.port}", "Content-Length": str(len(body))}
    head = "\r\n".join([f"POST {way.path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())])
    try:
        async with asyncio.timeout(3 * SLOW_WORDS * PACE_SECONDS):
            reader, writer = await asyncio.open_connection("127.0.0.1", way.port)
            with closing(writer):
                writer.write(f"{head}\r\n\r\n".encode() + body)
                await reader.readuntil(b"data:")
                began = time.perf_counter()
                if (await reader.readuntil(b"\r\n0\r\n\r\n")).count(b" word") != SLOW_WORDS:
                    raise BenchmarkError("A stream lost some of its words.")
                return began, time.perf_counter()
    except (OSError, asyncio.IncompleteReadError) as error:
        raise BenchmarkError(f"A stream did not complete: {error!r}"[:300]) from None


def _check_recorded(stack: Stack, calls: int) -> None:
    """A gateway that forwards and does not record would look fast."""
    deadline, query = time.monotonic() + 30, "SELECT coalesce(sum(llm_calls), 0) FROM monitor_trace"
    with psycopg.connect(stack.environment["DATABASE_URL"], autocommit=True) as db:
        while (recorded := db.execute(query).fetchall()[0][0]) != calls:
            if time.monotonic() > deadline:
                raise BenchmarkError(f"{calls} calls went through the gateway, and {recorded} are recorded.")
            time.sleep(0.2)


def _body(model: str, messages: list[Message]) -> bytes:
    return json.dumps({"model": model, "stream": True, "messages": messages}).encode()


def _history(chance: random.Random, size: int) -> list[Message]:
    """A task, and tool calls with results of some 4 kB until it has this many bytes."""
    history: list[Message] = [{"role": role, "content": prose(chance, 60)} for role in ("system", "user")]
    while size > 0:
        call_id = f"call_{chance.randbytes(8).hex()}"
        function = {"name": "search", "arguments": json.dumps({"query": prose(chance, 6)})}
        history.append({"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]})
        history.append({"role": "tool", "tool_call_id": call_id, "content": prose(chance, 600)})
        size -= len(json.dumps(history[-2:]))
    return history


def _growing(chance: random.Random, history: list[Message], turns: int) -> Iterator[list[Message]]:
    """One conversation, in which each request has the last answer and a new question."""
    for _ in range(turns):
        yield history
        history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": prose(chance, 20)}]


@contextmanager
def _litellm(way: _Way, model: _Way) -> Iterator[None]:
    """One worker with a master key, and no database or callback: the least that it can be asked to do."""
    upstream = {"model": "openai/gpt-4o", "api_base": f"http://127.0.0.1:{model.port}/v1", "api_key": model.key}
    config = {"model_list": [{"model_name": "gpt-4o", "litellm_params": upstream}]}
    environ = {f"LITELLM_LOCAL_{name}": "True" for name in _OFFLINE}
    environ |= {"LITELLM_MASTER_KEY": way.key, "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
    with tempfile.TemporaryDirectory() as home:
        Path(home, "config.yaml").write_text(json.dumps(config))
        argv = [str(_LITELLM), "--config", "config.yaml", "--host", "127.0.0.1", "--port", str(way.port)]
        with _serving(way, argv, Path(home), environ | {"HOME": home}):
            yield


@contextmanager
def _serving(way: _Way, argv: list[str], folder: Path, environ: dict[str, str]) -> Iterator[None]:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(argv, cwd=folder, env=environ, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(way.port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise BenchmarkError(f"The server for `{way.name}` did not start: {log.read()[-300:]!r}")
                time.sleep(0.2)
            yield
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
