"""Endless, seeded traces, as the JSON objects that an agent would send."""

import itertools
import random
import string
from collections.abc import Iterator

Raw = dict[str, object]

_letters = random.Random(0)
_WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 9))) for _ in range(5_000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_TOOLS = ("search", "read_file", "query", "fetch_page")
_USAGE: Raw = {"kind": "llm", "agent": "worker", "model": "model", "input_tokens": 2_000, "output_tokens": 100}


def healthy(seed: int = 0) -> Iterator[Raw]:
    """An agent whose every call brings new text."""
    chance = random.Random(seed)
    while True:
        yield _USAGE
        yield {"kind": "message", "agent": "worker", "content": prose(chance, 40)}
        yield _call(chance)


def looping(seed: int = 0) -> Iterator[Raw]:
    """An agent that goes round the same three calls."""
    return itertools.cycle(itertools.islice(healthy(seed), 9))


def dense(agents: int) -> Iterator[Raw]:
    """Agents that pass one task to each other at random, so that every edge is used and no order repeats."""
    chance = random.Random(0)
    task = prose(chance, 20)
    holder = 0
    while True:
        receiver = (holder + chance.randrange(1, agents)) % agents
        yield {"kind": "handoff", "agent": f"agent-{holder}", "to": f"agent-{receiver}", "content": task}
        holder = receiver


def mix(traces: int) -> Iterator[Raw]:
    """Short traces, of which one in four falls into a loop."""
    for seed in range(traces):
        ending = looping(-seed - 1) if seed % 4 == 0 else healthy(-seed - 1)
        for raw in itertools.chain(itertools.islice(healthy(seed), 12), itertools.islice(ending, 36)):
            yield {**raw, "trace_id": f"mix-{seed}"}


def _call(chance: random.Random) -> Raw:
    return {
        "kind": "tool",
        "agent": "worker",
        "tool": chance.choice(_TOOLS),
        "args": {"query": prose(chance, 5)},
        "result": prose(chance, chance.randint(20, 300)),
    }


def prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_WORDS, cum_weights=_ZIPF, k=words)) + "."
