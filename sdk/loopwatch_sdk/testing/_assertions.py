"""What a test can ask of an orchestrator that meets a loop."""

import re
from collections.abc import Callable
from typing import Any

from .._errors import LimitExceeded
from ._performance import Performance
from ._replay import Replay
from ._stage import Stage

Orchestrator = Callable[[Replay], object]
Errors = type[BaseException] | tuple[type[BaseException], ...]


def assert_ends(orchestrator: Orchestrator, replay: Replay, *, laps: int = 10, seconds: float = 60) -> Any:
    """Assert that `orchestrator(replay)` returns with no cap firing, and give back what it returned.

    It may go `laps` times round the loop after the recording has run out. An exception of its own is raised on.
    """
    __tracebackhide__ = True
    done = _perform(orchestrator, replay, laps, seconds, LimitExceeded)
    if done.caps or done.error:
        cap = done.caps[0] if done.caps else done.error
        raise AssertionError(
            f"The orchestrator did not end by itself: a cap stopped it ({cap}). If that is meant, use assert_capped."
        ) from done.error
    return done.result


def assert_capped(
    orchestrator: Orchestrator,
    replay: Replay,
    *,
    raises: Errors = LimitExceeded,
    report: str = "(?i)repeat",
    laps: int = 100,
    seconds: float = 60,
) -> None:
    """Assert that a cap stops `orchestrator(replay)`, and that the repeat is reported.

    A cap has fired if a trace ends as `cap_hit` or the orchestrator raises `raises`. The repeat is reported if the
    pattern `report` is found in a logged warning, such as the SDK's own, or in that exception.
    """
    __tracebackhide__ = True
    done = _perform(orchestrator, replay, laps, seconds, raises)
    if not done.caps and not done.error:
        raise AssertionError("The orchestrator returned, and no cap fired. If that is meant, use assert_ends.")
    if not any(re.search(report, text) for text in [*done.warnings, str(done.error or "")]):
        raise AssertionError(
            f"The cap fired, but the repeat was not reported: no warning or error matches {report!r}."
        ) from done.error


def _perform(orchestrator: Orchestrator, replay: Replay, laps: int, seconds: float, cap: Errors) -> Performance:
    """Raises unless the orchestrator met the loop and then returned or was capped."""
    __tracebackhide__ = True
    if laps < 0 or not seconds > 0:
        raise ValueError("`laps` must be 0 or more, and `seconds` more than 0.")
    # It stays in place afterwards, so that a thread which outlives a runaway is still refused.
    stage = replay._stage = Stage(laps)
    done = Performance(lambda: orchestrator(replay), stage)
    done.run(seconds)
    calls = ", ".join(f"{count} to {name}" for name, count in stage.calls.items()) or "none"
    if stage.overrun:
        raise AssertionError(f"The orchestrator kept going and was ended: {stage.overrun}. Calls: {calls}.")
    # Some frameworks raise an error of their own at their cap.
    if done.error and not isinstance(done.error, cap) and str(done.error) not in done.caps:
        raise done.error
    if not stage.has_reached_loop:
        raise AssertionError(
            f"The orchestrator never reached the recorded loop, so this shows nothing. Calls to the replay: {calls}."
        ) from done.error
    return done
