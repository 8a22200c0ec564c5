"""The one word that a page uses for a trace."""

from typing import NamedTuple

from monitor.models import Trace


class State(NamedTuple):
    label: str
    tone: str  # `danger`, `warning`, `stopped` or `quiet`. Colour is kept for trouble.


def state_of(trace: Trace) -> State:
    verdict = trace.verdict
    if trace.status == "halted":
        return State("Halted", "stopped")
    if trace.status == "cap_hit":
        return State("Cap hit", "warning")
    if trace.status != "running":
        return State(trace.status.capitalize(), "quiet")
    if trace.activity == "paused":
        return State("Paused", "warning")
    if verdict and verdict.holds:
        return State("Looping", "danger") if verdict.level == "looping" else State("Suspect", "warning")
    if trace.activity == "waiting":
        return State("Waiting", "quiet")
    return State("Recovered" if verdict else "Running", "quiet")
