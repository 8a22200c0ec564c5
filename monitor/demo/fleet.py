"""Keeps the demo's agents running."""

import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import cycle, islice

import loopwatch_sdk as loopwatch
from monitor.demo import healthy, loops
from monitor.demo.actor import Actor
from monitor.models.trace import DEMO_ENVIRONMENT

Script = Callable[[Actor], None]

HEALTHY_AT_ONCE = 9
LOOPS_AT_ONCE = 3
_MODELS = ("gpt-4o", "gpt-4.1", "claude-sonnet-4-5")


def run_for_ever(url: str, key: str) -> None:
    loopwatch.init(url=url, key=key, environment=DEMO_ENVIRONMENT, version="1.4.0")
    for seat in range(HEALTHY_AT_ONCE):
        _start(healthy.WORKFLOWS, first=seat, rest=2)
    for seat in range(LOOPS_AT_ONCE):
        # A long rest, so that the next loop is not taken for the one just halted.
        _start(loops.WORKFLOWS, first=seat, rest=20)
    threading.Event().wait()


def _start(workflows: Mapping[str, Script], first: int, rest: int) -> None:
    def play_in_turn() -> None:
        for workflow, script in islice(cycle(workflows.items()), first, None):
            with suppress(loopwatch.Halted), loopwatch.trace(workflow, max_steps=random.randint(120, 240)) as run:
                script(Actor(run, random.choice(_MODELS)))
            time.sleep(rest)

    threading.Thread(target=play_in_turn, daemon=True).start()
