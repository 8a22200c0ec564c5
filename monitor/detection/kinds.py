"""Naming the loop that a streak makes, from its signs and the way its steps come round."""

from collections import Counter

import msgspec

from monitor.detection.graph import Node, Walk
from monitor.detection.streak import Step, Streak
from monitor.detection.verdicts import CALL_SIGNS, TALK_SIGNS, Sign

_CALL_KINDS = {
    Sign.FAILED: "error_retry",
    Sign.EMPTY: "empty_retry",
    Sign.REPEAT: "repeat_call",
    Sign.STALE: "stale_results",
}
_WAIT_KINDS = {Sign.WAITING: "polling", Sign.REFUSED: "retry_storm"}
_COUNTING_KINDS = {Sign.CHANT: "self_repeat", Sign.TWEAK: "refinement", Sign.UNFIXED: "fruitless_fixes"}
DEEP_DELEGATION = 4


class Loop(msgspec.Struct, frozen=True):
    kind: str
    agent: str
    tool: str | None
    speakers: list[str]
    cycle: list[Node]
    repeats: int
    error_class: str
    context: int


def name_loop(streak: Streak, trail: list[Step], walk: Walk, *, is_past_stop: bool, is_drift: bool) -> Loop:
    """`trail` is the latest steps of the trace, of which the last is wasted."""
    steps = [step for step in trail if step.position >= streak.onset]
    wasted = [step for step in steps if step.verdict.is_waste]
    # A sign that keeps its own count says the most. After that, calls say more than the talk between them.
    telling = [s for s in wasted if s.verdict.sign in _COUNTING_KINDS] or [s for s in wasted if s.tool] or wasted
    signs = Counter(step.verdict.sign for step in telling)
    sign = signs.most_common(1)[0][0]
    last = next(step for step in reversed(telling) if step.verdict.sign is sign)
    lap = _last_lap(trail, last)
    cycle = [] if sign is Sign.CHANT else walk.cycle([hop for step in lap for hop in step.hops])
    speakers = sorted({step.agent for step in steps + lap})
    if sign in _COUNTING_KINDS:
        kind, repeats = _COUNTING_KINDS[sign], last.verdict.times
    elif sign in _WAIT_KINDS:
        kind, repeats = _WAIT_KINDS[sign], streak.counts[sign]
    elif is_drift:
        kind, repeats = "context_drift", streak.wanderings
    elif last.tool:
        kind = _call_kind(sign, lap)
        repeats = streak.count((sign,) if kind == _CALL_KINDS[sign] else CALL_SIGNS)
    else:
        kind = "ignored_stop" if is_past_stop else _talk_kind(signs, steps, len(speakers), cycle)
        repeats = streak.count(TALK_SIGNS)
    error_class = next((step.verdict.error_class for step in reversed(wasted) if step.verdict.error_class), "")
    return Loop(kind, last.agent, last.tool, speakers, cycle, repeats, error_class, streak.context)


def _last_lap(steps: list[Step], last: Step) -> list[Step]:
    """The steps after the one that `last` repeats, or else after the last one by the same agent and tool."""
    before = [step for step in steps if step.position < last.position]
    alike = [step.position for step in before if (step.agent, step.tool, step.to) == (last.agent, last.tool, last.to)]
    start = last.verdict.original
    if start not in alike:
        start = alike[-1] if alike else last.position - 1
    return [step for step in steps if start < step.position <= last.position]


def _call_kind(sign: Sign, lap: list[Step]) -> str:
    calls = [step for step in lap if step.tool and step.verdict.sign is not Sign.NEUTRAL]
    if len({step.agent for step in calls}) > 1 and len({step.tool for step in calls}) == 1:
        return "ping_pong"
    if len(calls) > 1 and (sign is Sign.REPEAT or len({step.verdict.sign for step in calls}) > 1):
        return "cycle"
    return _CALL_KINDS[sign]


def _talk_kind(signs: Counter[Sign], steps: list[Step], speakers: int, cycle: list[Node]) -> str:
    if signs[Sign.FAREWELL] * 2 >= signs.total() and not signs[Sign.BLANK]:
        return "farewell"
    if (signs[Sign.BLANK] + signs[Sign.STOCK]) * 3 >= signs.total():
        return "auto_reply"
    addressees = [step.to for step in steps if step.to]
    if len(addressees) >= DEEP_DELEGATION and len(set(addressees)) == len(addressees) and not cycle:
        return "delegation"
    if speakers <= 2 and signs[Sign.RESTATED] * 2 > signs.total():
        return "paraphrase"
    if speakers > 1:
        return "ping_pong" if speakers == 2 else "cycle"
    return "paraphrase" if signs[Sign.RESTATED] else "repeat_message"
