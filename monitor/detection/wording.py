"""A loop in plain words. Only names are quoted, never what an agent said."""

from typing import NamedTuple

from monitor.detection.kinds import Loop

NAME_CHARS = 28
ROUTE_NODES = 4


class Wording(NamedTuple):
    summary: str
    cause: str
    fix: str


_KINDS = {
    "repeat_call": Wording(
        "{agent} repeated the same {tool} call {times} and got the same result",
        "The agent does not take the result as the answer, or it no longer has the result in its context.",
        "Make the result say plainly that it is complete, check that it reaches the model, "
        "and say in the prompt when to stop.",
    ),
    "empty_retry": Wording(
        "{agent} came back empty from {tool} {times}",
        "An empty result does not say whether trying again could help, so the agent keeps asking.",
        "Have the tool say that nothing exists and what to do instead. Allow the agent to answer 'not found'.",
    ),
    "error_retry": Wording(
        "{agent}'s calls to {tool} failed {times} with no progress between them",
        "The agent treats a lasting failure as a passing one.",
        "Mark the error as not retryable, say in it what must change, and cap the attempts per tool.",
    ),
    "stale_results": Wording(
        "{agent} changed its {tool} call {times} but got only what it had already seen",
        "The source has nothing more to give, and nothing tells the agent so.",
        "Have the tool flag results already returned, and tell the agent to answer with what it has.",
    ),
    "cycle": Wording(
        "Going round {route}: {steps} brought nothing new",
        "Each step leads back to an earlier one, and nothing records that it was already done.",
        "Keep a list of finished steps in the context, and end the run when a lap changes nothing. "
        "To narrow it down, rerun without tools, then without nested agents.",
    ),
    "ping_pong": Wording(
        "Back and forth, {route}: {steps} brought nothing new",
        "Each agent answers the other, and neither owns the task or may end the conversation.",
        "Give the task one owner, add a termination condition, and cap the turns.",
    ),
    "auto_reply": Wording(
        "{agent} keeps a conversation going with blank replies: {steps} brought nothing new",
        "An unattended proxy replies automatically, and the other agent takes each reply as a new turn.",
        "Add a termination condition and limit consecutive automatic replies.",
    ),
    "delegation": Wording(
        "The same task was passed to yet another agent {times} with no work done",
        "Every sub-agent may delegate, so none has to do the work.",
        "Limit the depth of delegation, and take the delegating tool away from sub-agents.",
    ),
    "repeat_message": Wording(
        "{agent} repeated an earlier message word for word {times}",
        "The agent is called again with nothing new to respond to.",
        "End the run on a final structured result, or when a reply equals an earlier one.",
    ),
    "paraphrase": Wording(
        "{agent} restated what it had already said {times} without acting",
        "The agent plans but cannot act, or does not know what counts as done.",
        "Check that the tools it needs are offered, and ask for an action or a final answer on each turn.",
    ),
    "self_repeat": Wording(
        "{agent} repeated the same words about {times} in one message",
        "The model's output has degenerated and runs on until its token limit.",
        "Set a lower output limit and a repetition penalty, and keep such a reply out of the context.",
    ),
    "retry_storm": Wording(
        "{agent}'s model calls failed {times} in a row",
        "Failed calls are retried too soon, perhaps by several layers at once.",
        "Retry once after a jittered delay, in one layer only, then use a fallback model.",
    ),
    "polling": Wording(
        "{agent} checked {tool} {times} with no change",
        "The agent is waiting for something that may never finish.",
        "Give the wait a deadline, and poll in code with a growing delay rather than through the model.",
    ),
}

_ERRORS = {
    "invalid_input": (
        "The tool rejects its arguments, and its error does not lead the model to valid ones.",
        "Make the tool's schema match its signature, and put a valid example in the error.",
    ),
    "permission": (
        "Access is refused, which no retry can change.",
        "Repair the credentials or permissions, and mark this error as not retryable.",
    ),
    "timeout": (
        "The call keeps timing out and is retried unchanged.",
        "Make the request smaller or its timeout longer. Retry once, then fall back.",
    ),
    "rate_limit": (
        "The service limits the rate of calls, and each retry adds to it.",
        "Honour Retry-After in the tool's own code. Retry once with jitter, then fall back.",
    ),
}


def explain(loop: Loop) -> Wording:
    summary, cause, fix = _KINDS[loop.kind]
    if loop.kind == "error_retry":
        cause, fix = _ERRORS.get(loop.error_class, (cause, fix))
    summary = summary.format(
        agent=_short(loop.agent),
        tool=_short(loop.tool or "again"),
        route=_route(loop),
        times="once" if loop.repeats == 1 else f"{loop.repeats:,} times",
        steps="1 step" if loop.repeats == 1 else f"{loop.repeats:,} steps",
    )
    return Wording(summary, cause, fix)


def _route(loop: Loop) -> str:
    names = [_short(node.name) for node in loop.cycle] or [_short(loop.agent)]
    return " → ".join(names if len(names) <= ROUTE_NODES else [*names[: ROUTE_NODES - 1], "…"])


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= NAME_CHARS else name[: NAME_CHARS - 1] + "…"
