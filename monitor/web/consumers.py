"""The socket behind live pages. It says only that something changed; the page then fetches the truth."""

import asyncio
from importlib import import_module
from typing import Any

from channels.auth import AuthMiddlewareStack, get_user
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.security.websocket import AllowedHostsOriginValidator
from django.conf import settings
from django.db import Error as DatabaseError

from monitor.notices import PAGES_GROUP

BEAT_SECONDS = 2  # A page that misses a few beats knows that its socket is dead.


class LiveConsumer(AsyncJsonWebsocketConsumer):
    groups = [PAGES_GROUP]
    _beating: asyncio.Task[None] | None = None

    async def __call__(self, *args: Any, **kwargs: Any) -> None:
        try:
            await super().__call__(*args, **kwargs)
        finally:
            if self._beating:
                self._beating.cancel()

    async def connect(self) -> None:
        user = self.scope.get("user")
        if user and user.is_authenticated and self.scope["path"] == "/live":
            await self.accept()
            self._beating = asyncio.create_task(self._beat())
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Nothing can be done through the socket."""

    async def changed(self, notice: dict[str, Any]) -> None:
        await self.send_json({"traces": notice["traces"], "urgent": notice["urgent"]})

    async def _beat(self) -> None:
        while await self._is_logged_in():
            await self.send_json({"beat": True})
            await asyncio.sleep(BEAT_SECONDS)
        await self.close()

    async def _is_logged_in(self) -> bool:
        """Asks the database afresh, so that logging out or losing access in any process closes the socket."""
        session = import_module(settings.SESSION_ENGINE).SessionStore(self.scope["session"].session_key)
        try:
            user = await get_user({**self.scope, "session": session})
        except DatabaseError:
            return False
        return user.is_authenticated


socket_application = AllowedHostsOriginValidator(AuthMiddlewareStack(LiveConsumer.as_asgi()))
