"""The socket behind live pages.

It says that something changed, and the page then fetches the truth. The board, which many keep open, asks for its
HTML through the socket instead: see `feed`.

`/p/SLUG/live` is about that project, and `/live` about all of the person's. It closes when their roles in those change.
"""

import asyncio
from contextlib import suppress
from importlib import import_module
from typing import Annotated, Any

import msgspec
from channels.auth import get_user
from channels.db import database_sync_to_async
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.security.websocket import AllowedHostsOriginValidator
from channels.sessions import SessionMiddlewareStack
from django.conf import settings
from django.db import Error as DatabaseError

from monitor.accounts.roles import Role, roles_of, standing_of
from monitor.core import addresses
from monitor.core.notices import PAGES_GROUP, concerning
from monitor.models import Project
from monitor.models.project import Projects
from monitor.web import feed
from monitor.web.access import Visit
from monitor.web.forms import LARGEST_KEY
from monitor.web.middleware import zone_of
from monitor.web.views.board import Query, Viewpoint

BEAT_SECONDS = 2  # A page that misses a few beats knows that its socket is dead.
_LONGEST_ASK = 32 * 1024


class _Ask(msgspec.Struct):
    """For the next board with this filter, to hear of only this trace, or else for the awaited board at once."""

    trace: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_KEY)] | None = None
    query: str | None = None
    held: str = ""
    folded: bool = False


class LiveConsumer(AsyncJsonWebsocketConsumer):
    groups = [PAGES_GROUP]
    _is_board = False
    _roles: dict[Project, Role] = {}  # Of a socket that is refused, which a notice may still reach.
    _only: int | None = None

    async def __call__(self, *args: Any, **kwargs: Any) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._watcher = feed.Watcher(lambda board: self._spawn(self._send_board(board)))
        try:
            await super().__call__(*args, **kwargs)
        finally:
            self._watcher.leave()
            for task in self._tasks:
                task.cancel()

    async def dispatch(self, message: dict[str, Any]) -> None:
        """The frequent ones go without Channels' visit to a thread, to tidy connections that they never leave open."""
        if message["type"] == "changed":
            await self.changed(message)
        elif message["type"] == "websocket.receive":
            await self.receive(message.get("text"))
        else:
            await super().dispatch(message)

    def _spawn(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def connect(self) -> None:
        if visit := await self._read_visit():
            self._visit, self._roles = visit, _shown(visit)
            await self.accept()
            self._spawn(self._beat())
        else:
            await self.close()

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None, **_: Any) -> None:
        """Nothing can be done through the socket but to look."""
        try:
            ask = msgspec.json.decode((text_data or "")[:_LONGEST_ASK], type=_Ask)
        except msgspec.DecodeError:
            return
        if ask.trace:
            with suppress(DatabaseError):
                found = Projects(tuple(self._roles)).traces.filter(pk=ask.trace)
                self._only = ask.trace if await database_sync_to_async(found.exists)() else None
        elif ask.query is None:
            self._watcher.refresh_within(0)
        else:
            self._is_board = True
            query = Query(tuple(self._roles), ask.query if self._visit.project else "", self._visit.slug)
            roles, zone = tuple(self._roles.values()), zone_of(self.scope["cookies"])
            self._watcher.ask(query, Viewpoint(roles, zone, ask.held, ask.folded))

    async def changed(self, notice: dict[str, Any]) -> None:
        if not (news := concerning(notice, {project.pk for project in self._roles})):
            return
        if self._is_board:
            gap = feed.URGENT_GAP if news["urgent"] else feed.ROUTINE_GAP
            self._watcher.refresh_within(0 if notice["of_loops"] else gap)
        elif self._only is None or news["traces"] is None or self._only in news["traces"]:
            await self.send_json({"urgent": news["urgent"]})

    async def _send_board(self, board: bytes | None) -> None:
        """With no board to be had, the page falls back on HTTP, and finds out why."""
        with suppress(RuntimeError, OSError):  # The socket has closed meanwhile.
            await (self.close() if board is None else self.send(bytes_data=board))

    async def _beat(self) -> None:
        """Logging out or a change of role, in any process, reaches the socket here."""
        checked = None
        with suppress(RuntimeError, OSError):
            while True:
                await self.send_json({"beat": True})
                await asyncio.sleep(BEAT_SECONDS)
                standing = await self._read_standing()  # First, so that a change during the check is seen next time.
                if standing and standing == checked:
                    continue
                visit, checked = await self._read_visit(), standing
                if not visit or _shown(visit) != self._roles:
                    self._watcher.leave()
                    return await self.close()

    async def _read_standing(self) -> object:
        try:
            return await database_sync_to_async(standing_of)(self._user, self.scope["session"].session_key)
        except DatabaseError:
            return None

    async def _read_visit(self) -> Visit | None:
        slug, path = addresses.split(self.scope["path"])
        session = import_module(settings.SESSION_ENGINE).SessionStore(self.scope["session"].session_key)
        try:
            user = await get_user({**self.scope, "session": session})
            roles = await database_sync_to_async(roles_of)(user)
        except DatabaseError:
            return None
        self._user = user
        meant = [project for project in roles if slug in (None, project.slug)]
        return Visit(roles, None if meant[1:] else meant[0]) if meant and path == "/live" else None


def _shown(visit: Visit) -> dict[Project, Role]:
    return {visit.project: visit.role} if visit.project else visit.roles


socket_application = AllowedHostsOriginValidator(SessionMiddlewareStack(LiveConsumer.as_asgi()))
