"""Stand-ins for the agents, tools and model of a recorded trace."""

import asyncio
import copy
import inspect
import keyword
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ._chat import is_handing_off, serve, turns_of, without_edges
from ._fixture import Fixture, Step, arguments, as_text, find_lap, read_steps, role, said
from ._stage import Part, Stage

_ECHO = Part("the echo agent", [], [None])


class Replay:
    """A recording. Each stand-in plays its own steps in order, whatever it is asked, and then goes round the loop.

    `fixture` is the path of an exported fixture, such a fixture as a dict, or a list of steps. `echo` needs none.
    """

    def __init__(self, fixture: Fixture | None = None) -> None:
        self._steps = [] if fixture is None else read_steps(fixture)
        self._lap = self._steps[find_lap([[step] for step in self._steps])]
        self._loop_roles = set(map(role, self._lap))
        self._stage = Stage()

    def agent(self, name: str, *, asynchronous: bool = False) -> Callable[..., Any]:
        """A function that takes any arguments and returns the text of that agent's next message or handoff."""
        part = self._part("agent", name)
        return _function(name, lambda *args, **kwargs: said(self._play(part)), asynchronous)

    def tool(self, name: str, *, asynchronous: bool = False) -> Callable[..., Any]:
        """A function that returns that tool's next result, or raises its error as a `RuntimeError`."""
        part = self._part("tool", name)

        def call(*args: object, **kwargs: object) -> object:
            step = self._play(part)
            if step.get("error"):
                raise RuntimeError(as_text(step["error"]))
            return copy.deepcopy(step.get("result"))

        return _declare(_function(name, call, asynchronous), part.recorded)

    def echo(self, *, asynchronous: bool = False) -> Callable[..., Any]:
        """An agent that answers with its first argument."""

        def answer(message: object = "", *args: object, **kwargs: object) -> object:
            self._stage.play(_ECHO)
            self._stage.has_reached_loop = True
            return message

        return _function("echo", answer, asynchronous)

    @contextmanager
    def chat_model(self, agent: str | None = None) -> Iterator[str]:
        """Serve OpenAI Chat Completions on loopback, and give the base URL. It plays one agent, or else all in turn."""
        whole, bare = (
            [step for step in steps if agent in (None, _name(step, "agent"))]
            for steps in (self._steps, without_edges(self._steps))
        )
        if not (turns_of(whole) or turns_of(bare)):
            names = sorted({_name(step, "agent") for step in self._steps})
            raise LookupError(f"The fixture has nothing for a model to say as {agent!r}. Its agents are {names}.")
        name = "the chat model" if agent is None else f"the chat model of {agent!r}"
        part: Part[list[Step]] | None = None

        def next_turn(offered: set[object]) -> list[Step]:
            nonlocal part
            if part is None:
                turns = turns_of(whole if is_handing_off(whole, offered) else bare) or turns_of(whole)
                is_looping = any(self._is_of_loop(step) for turn in turns for step in turn)
                part = Part(name, turns, turns[find_lap(turns)] if is_looping else [])
            turn = self._stage.play(part)
            self._note(*turn)
            return turn

        with serve(next_turn) as url:
            yield url

    def _part(self, kind: str, name: str) -> Part[Step]:
        def of_kind(steps: list[Step]) -> list[Step]:
            return [step for step in steps if (step["kind"] == "tool") == (kind == "tool")]

        recorded, lap = ([s for s in of_kind(steps) if _name(s, kind) == name] for steps in (self._steps, self._lap))
        if not recorded:
            names = sorted({_name(step, kind) for step in of_kind(self._steps)})
            raise LookupError(f"The fixture has no {kind} {name!r} to replay. It has {names}.")
        return Part(f"the {kind} {name!r}", recorded, lap)

    def _play(self, part: Part[Step]) -> Step:
        step = self._stage.play(part)
        self._note(step)
        return step

    def _note(self, *played: Step) -> None:
        if any(map(self._is_of_loop, played)):
            self._stage.has_reached_loop = True

    def _is_of_loop(self, step: Step) -> bool:
        return role(step.get("recorded_as", step)) in self._loop_roles


def _name(step: Step, kind: str) -> str:
    return str(step.get(kind) or kind)


def _function(name: str, call: Callable[..., Any], asynchronous: bool) -> Callable[..., Any]:
    async def awaited(*args: object, **kwargs: object) -> Any:
        await asyncio.sleep(0)  # As a real call would, so that timeouts and other tasks get their turn.
        return call(*args, **kwargs)

    function = awaited if asynchronous else call
    function.__name__ = function.__qualname__ = name
    function.__doc__ = "Replays a recording."
    return function


def _declare(function: Callable[..., Any], calls: list[Step]) -> Callable[..., Any]:
    """Frameworks make a tool's schema from its signature, and refuse a call that does not fit it."""
    recorded = dict.fromkeys(name for step in calls for name in arguments(step))
    names = [name for name in recorded if name.isidentifier() and not keyword.iskeyword(name)]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, default=None, annotation=Any) for name in names]
    vars(function)["__signature__"] = inspect.Signature(parameters, return_annotation=Any)
    function.__annotations__ = dict.fromkeys([*names, "return"], Any)
    return function
