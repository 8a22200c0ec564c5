"""The decorator that records a tool's calls."""

import inspect
import itertools
import os
from collections.abc import Callable
from typing import Any, overload

from ._errors import Stop
from ._run import Run, current
from ._snapshot import Snapshot, unread
from ._wrap import F, Scope, wrap

_KEPT_ITEMS = 1000
_MARK = "_loopwatch_tool"
_UNWATCHED = Scope()
_call_numbers = itertools.count(1)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(name: str | None = None, *, agent: str | None = None) -> Callable[[F], F]: ...
def tool(name: Any = None, *, agent: str | None = None) -> Any:
    """Record each call made inside a trace: the wait, then the result or the exception. It refuses after a halt."""
    if name is None or isinstance(name, str):
        return lambda function: _watch(function, name, agent)
    return _watch(name, None, agent)


def _watch(function: F, name: str | None, agent: str | None) -> F:
    name = name or getattr(function, "__name__", type(function).__name__)
    positional = _positional_names(function.__func__ if isinstance(function, classmethod) else function)
    receiver = positional[0] if positional and positional[0] in ("self", "cls") else None

    def make_scope(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Scope:
        run = current.get()
        if run is None:
            return _UNWATCHED
        # By name, so that `search("x")` and `search(query="x")` are the same call.
        arguments = dict(zip(positional, args, strict=False), **kwargs)
        if len(args) > len(positional):
            arguments["*args"] = args[len(positional) :]
        if receiver:
            arguments.pop(receiver, None)
        return ToolCall(run, name, arguments, agent=agent)

    watched = wrap(function, make_scope)
    vars(watched)[_MARK] = True
    return watched


def is_watched(function: object) -> bool:
    """Whether it records itself, so that an adapter must not. `functools.wraps` passes the mark on."""
    return getattr(function, _MARK, False) is True


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


class ToolCall(Scope):
    def __init__(
        self, run: Run, name: object, arguments: object, *, agent: str | None = None, batch: str | None = None
    ) -> None:
        self._run = run
        self._arguments = arguments
        self._call = {"tool": name, "agent": agent, "call_id": f"{os.getpid():x}-{next(_call_numbers):x}"}
        self._batch = batch
        self._result: Any = None
        self._error: object = None

    def __enter__(self) -> None:
        self._run._admit_step()
        self._run.checkpoint()
        self._begin()

    async def __aenter__(self) -> None:
        self._run._admit_step()
        await self._run.acheckpoint()
        self._begin()

    def returned(self, result: object) -> None:
        self._result = result

    def yielded(self, item: object) -> None:
        items = self._result = self._result or []
        if len(items) <= _KEPT_ITEMS:
            items.append(Snapshot().take(item, is_outcome=True) if len(items) < _KEPT_ITEMS else unread())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._finish(error)
        if error is None:
            self._run.checkpoint()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._finish(error)
        if error is None:
            await self._run.acheckpoint()

    def _begin(self) -> None:
        self._arguments = Snapshot().keep(self._arguments)  # Now, because the tool may change them.
        self._run._record("wait", {"on": "tool", **self._call})

    def _finish(self, error: BaseException | None) -> None:
        if isinstance(error, Stop):
            self._error = "Stopped before it finished"
        elif error is not None and not isinstance(error, GeneratorExit):
            self._error = error
        outcome = {"args": self._arguments, "result": self._result, "error": self._error, "batch": self._batch}
        self._run._record("tool", {**self._call, **outcome})
