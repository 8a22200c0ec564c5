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
DEEP_DELEGATION = 4


class Loop(msgspec.Struct, frozen=True):
    kind: str
    agent: str
    tool: str | None
    cycle: list[Node]
    repeats: int
    error_class: str


def name_loop(streak: Streak, trail: list[Step], walk: Walk) -> Loop:
    """`trail` is the latest steps of the trace, of which the last is wasted."""
    steps = [step for step in trail if step.position >= streak.onset]
    wasted = [step for step in steps if step.verdict.is_waste]
    calls = [step for step in wasted if step.tool]
    signs = Counter(step.verdict.sign for step in calls or wasted)
    last = wasted[-1]
    if last.verdict.sign is Sign.CHANT:
        return Loop("self_repeat", last.agent, None, [], last.verdict.times, "")
    sign = signs.most_common(1)[0][0]
    last = next(step for step in reversed(calls or wasted) if step.verdict.sign is sign)
    lap = _last_lap(trail, last)
    cycle = walk.cycle([hop for step in lap for hop in step.hops])
    counted: tuple[Sign, ...] = (sign,)
    if sign is Sign.WAITING:
        kind = "polling"
    elif sign is Sign.REFUSED:
        kind = "retry_storm"
    elif calls:
        kind = _call_kind(sign, lap)
        counted = counted if kind == _CALL_KINDS[sign] else CALL_SIGNS
    else:
        kind, counted = _talk_kind(signs, steps, lap, cycle), TALK_SIGNS
    repeats = sum(streak.counts.get(each, 0) for each in counted)
    error_class = next((step.verdict.error_class for step in reversed(wasted) if step.verdict.error_class), "")
    return Loop(kind, last.agent, last.tool, cycle, repeats, error_class)


def _last_lap(steps: list[Step], last: Step) -> list[Step]:
    """The steps after the one that `last` repeats, or else after the last one by the same agent and tool."""
    before = [step for step in steps if step.position < last.position]
    alike = [step.position for step in before if (step.agent, step.tool, step.to) == (last.agent, last.tool, last.to)]
    start = last.verdict.original
    if start not in alike:
        start = alike[-1] if alike else last.position - 1
    return [step for step in steps if start < step.position <= last.position]


def _call_kind(sign: Sign, lap: list[Step]) -> str:
    calls = [step for step in lap if step.tool]
    if len({step.agent for step in calls}) > 1 and len({step.tool for step in calls}) == 1:
        return "ping_pong"
    if len(calls) > 1 and (sign is Sign.REPEAT or len({step.verdict.sign for step in calls}) > 1):
        return "cycle"
    return _CALL_KINDS[sign]


def _talk_kind(signs: Counter[Sign], steps: list[Step], lap: list[Step], cycle: list[Node]) -> str:
    if signs[Sign.BLANK] * 3 >= signs.total():
        return "auto_reply"
    addressees = [step.to for step in steps if step.to]
    if len(addressees) >= DEEP_DELEGATION and len(set(addressees)) == len(addressees) and not cycle:
        return "delegation"
    speakers = {step.agent for step in steps + lap}
    if len(speakers) > 1:
        return "ping_pong" if len(speakers) == 2 else "cycle"
    return "paraphrase" if signs[Sign.RESTATED] else "repeat_message"
