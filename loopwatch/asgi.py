"""The web process: the agent routes first, then Django's pages and the live socket."""

import gc
import os
import warnings

import django
from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase
from django.urls import get_resolver


class _OneThreadHandler(ASGIHandler):
    """Every view is synchronous. Django's own handler would still go to a thread and back for each middleware."""

    def load_middleware(self, is_async: bool = False) -> None:
        super().load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)


os.environ.setdefault("DJANGO_SETTINGS_MODULE", "loopwatch.settings")
# Django reads each of WhiteNoise's files whole before sending it. The largest, Plotly, is 5 MB.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
gc.disable()  # What is loaded stays, so the collector would search it in vain, now and at each full pass.
django.setup(set_prefix=False)

# These import models, so they must wait for Django's set-up.
from channels.routing import ProtocolTypeRouter  # noqa: E402

from api.agent import AgentRoutes  # noqa: E402
from api.bodies import close_when_unread, limit_bodies  # noqa: E402
from api.gateway.absent import without_gateway  # noqa: E402
from monitor.core.prices import pricing  # noqa: E402
from monitor.web.consumers import socket_application  # noqa: E402

_pages = without_gateway(limit_bodies(_OneThreadHandler()))
_others = ProtocolTypeRouter({"http": _pages, "websocket": socket_application})
application = close_when_unread(AgentRoutes(_others))
get_resolver().reverse("board")  # Loads every route, so that the first halt does not.
pricing.load_prices()
gc.freeze()
gc.enable()
