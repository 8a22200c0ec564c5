"""Routes, authorises and answers the agents' requests, and passes every other request on."""

import asyncio
import gc
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple

import psycopg

from api.agent.control import poll_for_commands
from api.agent.events import receive_events
from api.agent.hooks import receive_hook
from api.agent.http import Disconnected, Receive, Request, Response, Scope, Send, json_refusal
from api.agent.rate import rate_of_project
from api.agent.spans import receive_spans, status_refusal
from api.errors import HttpRefusal, bearer_digest, database_down, require_kind
from loopwatch.database import is_database_fault
from monitor.accounts import keys
from monitor.control.delivery import Dispatcher
from monitor.core import db
from monitor.core.errors import Refused
from monitor.ingest import senders
from monitor.models import Key

logger = logging.getLogger(__name__)


class _Route(NamedTuple):
    handle: Callable[[Request, int], Awaitable[Response]]  # Also given the key of the project.
    refuse: Callable[[Refused, Request], Response] = lambda refused, _: json_refusal(refused)


class AgentRoutes:
    def __init__(self, others: Callable[[Any, Any, Any], Awaitable[None]]) -> None:
        self._others = others
        self._ingest_pool = db.make_pool(size=4)
        self._control_pool = db.make_pool(size=4)  # Its own, so that a flood of events cannot hold up a halt.
        self._dispatcher = Dispatcher(self._control_pool)
        self._routes: dict[str, _Route] = {
            "/api/v1/events": _Route(partial(receive_events, pool=self._ingest_pool)),
            "/api/v1/control": _Route(partial(poll_for_commands, dispatcher=self._dispatcher)),
            "/v1/traces": _Route(partial(receive_spans, pool=self._ingest_pool), status_refusal),
            "/api/v1/hooks/claude-code": _Route(
                partial(receive_hook, pool=self._ingest_pool, reads=self._control_pool, dispatcher=self._dispatcher)
            ),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send, scope.get("state", {}).get("takes_polls", True))
        elif scope["type"] == "http" and (route := self._routes.get(scope["path"].removesuffix("/"))):
            try:
                response = await self._respond(route, Request(scope, receive))
            except Disconnected:
                return
            await response.send(send)
        else:
            await self._others(scope, receive, send)

    async def _respond(self, route: _Route, request: Request) -> Response:
        if request.method != "POST":
            return route.refuse(HttpRefusal(405, "This route takes POST."), request)._replace(headers={"Allow": "POST"})
        try:
            grant = await self._authorise(request)
            rate_of_project(grant.project_pk).set_limit(grant.settings.events_per_second)
            with grant.settings.applied(), senders.sent_with(grant.key_pk):
                return await route.handle(request, grant.project_pk)
        except Refused as refused:
            return route.refuse(refused, request)
        except psycopg.Error as error:
            if not is_database_fault(error):
                raise
            logger.warning("Answering 503.", exc_info=True)
            return route.refuse(database_down(), request)
        except asyncio.CancelledError:  # The server is stopping, and would answer 500 and log a traceback.
            return route.refuse(HttpRefusal(503, "Loopwatch is stopping. Try again."), request)

    async def _authorise(self, request: Request) -> keys.Grant:
        digest = bearer_digest(request.headers.get("authorization", ""))
        return require_kind(await keys.grant_of(digest, self._control_pool), Key.Kind.AGENT)

    async def _live(self, receive: Receive, send: Send, takes_polls: bool) -> None:
        await receive()
        gc.freeze()  # Each full collection would otherwise walk all that is loaded, while every poll waits.
        gc.set_threshold(5_000, 2, 100)  # Waiting polls hold many objects, which only the rare full pass is to walk.
        async with self._ingest_pool, self._control_pool:
            listener = asyncio.create_task(self._dispatcher.listen(takes_polls))
            await send({"type": "lifespan.startup.complete"})
            await receive()
            listener.cancel()
            await asyncio.wait([listener])
        await send({"type": "lifespan.shutdown.complete"})
