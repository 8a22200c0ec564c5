"""The socket behind live pages. It says only that something changed; the page then fetches the truth."""

from typing import Any

from channels.auth import AuthMiddlewareStack
from channels.generic.websocket import AsyncJsonWebsocketConsumer
from channels.security.websocket import AllowedHostsOriginValidator

from monitor.notices import PAGES_GROUP


class LiveConsumer(AsyncJsonWebsocketConsumer):
    groups = [PAGES_GROUP]

    async def connect(self) -> None:
        user = self.scope.get("user")
        if user and user.is_authenticated and self.scope["path"] == "/live":
            await self.accept()
        else:
            await self.close()

    async def receive(self, *args: Any, **kwargs: Any) -> None:
        """Nothing can be done through the socket."""

    async def changed(self, notice: dict[str, Any]) -> None:
        await self.send_json({"traces": notice["traces"], "urgent": notice["urgent"]})


socket_application = AllowedHostsOriginValidator(AuthMiddlewareStack(LiveConsumer.as_asgi()))
