"""The web process: the agent routes first, then Django's pages and the live socket."""

import os
import warnings

from django.core.asgi import get_asgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "loopwatch.settings")
# Django reads each of WhiteNoise's files whole before sending it. The largest, Plotly, is 5 MB.
warnings.filterwarnings("ignore", "StreamingHttpResponse must consume synchronous iterators")
django_application = get_asgi_application()

# These import models, so they must wait for Django's set-up.
from channels.routing import ProtocolTypeRouter  # noqa: E402

from api.agent import AgentRoutes  # noqa: E402
from monitor.web.consumers import socket_application  # noqa: E402

application = AgentRoutes(ProtocolTypeRouter({"http": django_application, "websocket": socket_application}))
