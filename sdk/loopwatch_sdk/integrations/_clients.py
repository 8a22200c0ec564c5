"""The hook that the `openai` and `anthropic` clients share, since one generator writes both.

It patches the one method that sends a request, so `.parse`, `.stream()` and the raw forms need nothing of their own,
and clients made earlier are covered. The official hooks belong to single clients and cannot add to a request.
"""

import contextlib
import copy
import functools
import json
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from .._client import get_client
from .._errors import Stop
from .._run import Run, current
from . import _core, _unwrapped
from ._client_call import ClientCall
from ._dialects import ChatCompletions, Dialect

_sending: ContextVar["_Sending | None"] = ContextVar("loopwatch_sending", default=None)
_gives_usage: dict[tuple[str, str], bool] = {}  # By server and model, once known.
_REMEMBERED_SERVERS = 1000


def hook(package: Any, method: str, routes: dict[str, Dialect]) -> None:
    def watch(client: Any, options: Any) -> _Sending | None:
        with _core.contained():
            dialect = routes.get(options.url.partition("?")[0])
            if dialect and options.method.lower() == "post":
                return _Sending(package.__name__, dialect, client, options)
        return None

    base, streaming = package._base_client, package._streaming
    setattr(base.SyncAPIClient, method, _wrap_request(getattr(base.SyncAPIClient, method), watch))
    setattr(base.AsyncAPIClient, method, _wrap_async_request(getattr(base.AsyncAPIClient, method), watch))
    _core.patch(base.BaseClient, "_build_request", _before_attempt)
    for client in (base.SyncAPIClient, base.AsyncAPIClient):
        _core.patch(client, "_process_response", _on_response)
    streaming.Stream._iter_events = _wrap_events(streaming.Stream._iter_events, _Tap.events)
    streaming.AsyncStream._iter_events = _wrap_events(streaming.AsyncStream._iter_events, _Tap.async_events)


class _Sending:
    """One request on its way, the client's retries included. Inside a framework's model call it only refuses."""

    def __init__(self, framework: str, dialect: Dialect, client: Any, options: Any) -> None:
        self.run: Run | None = current.get()
        flag = self.run._flag() if self.run else None
        if self.run and self.run._has_ended and (flag is None or flag.status == "completed"):
            self.run = None  # A task that outlived its trace.
        self.options = self.plain_options = options
        self._server = (str(client.base_url), "")
        self.response: Any = None
        self._call: ClientCall | None = None
        self._is_in_framework = _core.in_model_call() or _core.framework_run() is not None
        if not _core.in_model_call():
            with _core.contained():  # A request that cannot be read is still refused after a halt.
                body = {**options.json_data, **(options.extra_json or {})}
                self._call = ClientCall(framework, dialect, body, self.run)
                self.run, self._server = self._call.run, (str(client.base_url), str(body.get("model")))

    def begin(self) -> None:
        if self._call is None:
            return
        with _core.contained():
            body = self._call.begin(self.options.json_data)
            self.options = self.plain_options = _with_body(self.options, body)
            # Whoever takes the raw response may read its bytes, where the extra chunk cannot be hidden.
            is_raw = "X-Stainless-Raw-Response" in (self.options.headers or {})
            is_chosen = "stream_options" in body or "stream_options" in (self.options.extra_json or {})
            is_silent = isinstance(self._call.dialect, ChatCompletions) and body.get("stream") and not is_chosen
            if is_silent and not is_raw and _gives_usage.get(self._server, True):
                self.options = _with_body(self.options, {**body, "stream_options": {"include_usage": True}})

    def falls_back(self, error: Exception) -> bool:
        """Whether to send the request again as the host wrote it, since our addition may be what was refused."""
        if self.options is self.plain_options or _gives_usage.get(self._server):
            return False
        if getattr(error, "status_code", None) not in (400, 422) and "stream_options" not in str(error):
            return False
        self.options, self.plain_options = self.plain_options, None
        return True

    def answered(self, is_stream: bool) -> None:
        if self._call is None:
            return
        if self.options is not self.plain_options and len(_gives_usage) < _REMEMBERED_SERVERS:
            _gives_usage[self._server] = self.plain_options is not None
        with _core.contained():
            if is_stream:
                hides_usage = self.plain_options is not None and self.options is not self.plain_options
                _Tap(self._call, hides_usage).attach(self.response)
                return
        self._finish(None)

    def _finish(self, error: BaseException | None) -> None:
        """`.parse` raises on a reply that does not fit, and that reply was paid for all the same."""
        if self._call is None:
            return
        with _core.contained(), contextlib.suppress(ValueError):  # Not JSON.
            if hasattr(self.response, "_content"):  # Unless the host is to read it.
                self._call.dialect.read(self._call.reply, json.loads(self.response.content))
        self._call.finish(error)

    @contextlib.contextmanager
    def under_way(self) -> Iterator[None]:
        outer = _sending.get()
        _sending.set(self)
        try:
            yield
        except BaseException as error:
            self._finish(error)
            if isinstance(error, Stop) and (refusal := self._refusal()):
                raise refusal from None
            raise
        finally:
            _sending.set(outer)

    def _refusal(self) -> BaseException | None:
        """Some frameworks hang on the stop signal, and an ordinary exception from the client stops them all."""
        if self._call and self._call.is_unwrapped:
            return _unwrapped.refusal(self._call.conversation)
        flag = self.run._flag() if self.run else None
        return flag.error() if flag and self._is_in_framework else None

    def refuse_if_stopped(self) -> None:
        if self._call and self._call.is_unwrapped and (flag := self._call.run._flag()):
            raise Stop(flag.reason)  # For `under_way`, which counts the refusals.
        if self.run:
            self.run._check()


def _with_body(options: Any, body: Any) -> Any:
    if body is not options.json_data:
        options = copy.copy(options)
        options.json_data = body
    return options


def _before_attempt(*args: Any, **kwargs: Any) -> None:
    if sending := _sending.get():
        sending.refuse_if_stopped()


def _on_response(*args: Any, response: Any = None, **kwargs: Any) -> None:
    if sending := _sending.get():
        sending.response = response


_Watch = Callable[[Any, Any], _Sending | None]


def _wrap_request(send: Callable[..., Any], watch: _Watch) -> Callable[..., Any]:
    @functools.wraps(send)
    def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if (sending := watch(self, options)) is None:
            return send(self, cast_to, options, *args, **kwargs)
        with sending.under_way():
            sending.refuse_if_stopped()
            if sending.run:
                sending.run.checkpoint()
            sending.begin()
            while True:
                try:
                    result = send(self, cast_to, sending.options, *args, **kwargs)
                    break
                except Exception as error:
                    if not sending.falls_back(error):
                        raise
        sending.answered(bool(kwargs.get("stream")))
        return result

    return request


def _wrap_async_request(send: Callable[..., Any], watch: _Watch) -> Callable[..., Any]:
    @functools.wraps(send)
    async def request(self: Any, cast_to: Any, options: Any, *args: Any, **kwargs: Any) -> Any:
        if current.get() is None:  # Opening the conversation's trace would wait too, but hold up the event loop.
            await get_client().control.blocks.await_answer()
        if (sending := watch(self, options)) is None:
            return await send(self, cast_to, options, *args, **kwargs)
        with sending.under_way():
            sending.refuse_if_stopped()
            if sending.run:
                await sending.run.acheckpoint()
            sending.begin()
            while True:
                try:
                    result = await send(self, cast_to, sending.options, *args, **kwargs)
                    break
                except Exception as error:
                    if not sending.falls_back(error):
                        raise
        sending.answered(bool(kwargs.get("stream")))
        return result

    return request


def _wrap_events(original: Callable[..., Any], through: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def iter_events(self: Any) -> Any:
        tap = getattr(self.response, "_loopwatch_tap", None)
        return through(tap, original(self)) if tap else original(self)

    return iter_events


class _Tap:
    """Reads a stream's events as the host does, and ends the call when the stream ends, closes or is dropped."""

    def __init__(self, call: ClientCall, hides_usage: bool) -> None:
        self._call = call
        self._hides_usage = hides_usage
        self._is_reading = False

    def attach(self, response: Any) -> None:
        # Weakly, or a dropped response would hold its connection until the next collection of cycles.
        reference, kind = weakref.ref(response), type(response)

        def close() -> None:
            self._closed()
            if alive := reference():
                kind.close(alive)

        async def aclose() -> None:
            self._closed()
            if alive := reference():
                await kind.aclose(alive)

        vars(response).update(_loopwatch_tap=self, close=close, aclose=aclose)
        weakref.finalize(response, self._call.finish)

    def events(self, source: Iterator[Any]) -> Iterator[Any]:
        with self._reading():
            for event in source:
                if self._passes(event):
                    self._is_reading = False
                    yield event
                    self._is_reading = True

    async def async_events(self, source: Any) -> AsyncIterator[Any]:
        async with contextlib.aclosing(source):
            with self._reading():
                async for event in source:
                    if self._passes(event):
                        self._is_reading = False
                        yield event
                        self._is_reading = True

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        self._is_reading = True
        try:
            yield
        except BaseException as error:
            self._call.finish(error)
            raise
        self._call.finish()

    def _closed(self) -> None:
        if not self._is_reading:  # In mid-read, the last events or the error are still to come.
            self._call.finish()

    def _passes(self, event: Any) -> bool:
        with _core.contained(), contextlib.suppress(ValueError):  # Not JSON, such as `[DONE]`.
            data = json.loads(event.data)
            self._call.dialect.read_event(self._call.reply, data)
            return not (self._hides_usage and data.get("usage") and not data.get("choices"))
        return True
