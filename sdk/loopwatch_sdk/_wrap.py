"""Wraps a function of any of Python's four kinds in a scope, keeping its kind and signature."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, TypeVar, cast

from ._run import Run, current

F = TypeVar("F", bound=Callable[..., Any])


class Scope:
    """Surrounds one call, as a context manager of both kinds."""

    def returned(self, result: object) -> None:
        """The function returned."""

    def yielded(self, item: object) -> None:
        """The generator produced an item."""

    def __enter__(self) -> object:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool | None:
        return None

    async def __aenter__(self) -> object:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool | None:
        return self.__exit__(kind, error, traceback)


MakeScope = Callable[[tuple[Any, ...], dict[str, Any]], Scope]


def wrap(function: F, make_scope: MakeScope) -> F:
    if isinstance(function, staticmethod | classmethod):
        return cast(F, type(function)(wrap(function.__func__, make_scope)))
    if inspect.isasyncgenfunction(function):
        wrapper = _wrap_async_generator(function, make_scope)
    elif inspect.isgeneratorfunction(function):
        wrapper = _wrap_generator(function, make_scope)
    elif inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__):
        wrapper = _wrap_coroutine(function, make_scope)
    else:
        wrapper = _wrap_function(function, make_scope)
    return cast(F, functools.wraps(function)(wrapper))


def _wrap_function(function: Callable[..., Any], make_scope: MakeScope) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope, result = make_scope(args, kwargs), None
        with scope:
            result = function(*args, **kwargs)
            scope.returned(result)
        return result

    return wrapper


def _wrap_coroutine(function: Callable[..., Any], make_scope: MakeScope) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        scope, result = make_scope(args, kwargs), None
        async with scope:
            result = await function(*args, **kwargs)
            scope.returned(result)
        return result

    return wrapper


class _Context:
    """A generator shares its consumer's context, so its run is current only while the generator itself executes."""

    def __init__(self) -> None:
        self._other: Run | None = current.get()

    def swap(self) -> None:
        other, self._other = self._other, current.get()
        current.set(other)

    @contextlib.contextmanager
    def swapped(self) -> Generator[None, None, None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()


def _wrap_generator(function: Callable[..., Any], make_scope: MakeScope) -> Callable[..., Any]:
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope, consumer = make_scope(args, kwargs), _Context()
        with consumer.swapped(), scope, contextlib.closing(function(*args, **kwargs)) as generator:
            resume, value = generator.send, None
            while True:
                try:
                    item = resume(value)
                except StopIteration as stop:
                    return stop.value
                scope.yielded(item)
                try:
                    with consumer.swapped():
                        resume, value = generator.send, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, value = generator.throw, error

    return wrapper


def _wrap_async_generator(function: Callable[..., Any], make_scope: MakeScope) -> Callable[..., Any]:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope, consumer = make_scope(args, kwargs), _Context()
        with consumer.swapped():
            async with scope, contextlib.aclosing(function(*args, **kwargs)) as generator:
                resume, value = generator.asend, None
                while True:
                    try:
                        item = await resume(value)
                    except StopAsyncIteration:
                        return
                    scope.yielded(item)
                    try:
                        with consumer.swapped():
                            resume, value = generator.asend, (yield item)
                    except GeneratorExit:
                        raise
                    except BaseException as error:
                        resume, value = generator.athrow, error

    return wrapper
