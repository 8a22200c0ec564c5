"""The gateway's process."""

import os

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "loopwatch.settings")
django.setup(set_prefix=False)

# These import models, so they must wait for Django's set-up.
from api.bodies import close_when_unread  # noqa: E402
from api.gateway.app import Gateway  # noqa: E402
from loopwatch import settings  # noqa: E402

application = close_when_unread(Gateway(settings.UPSTREAMS, settings.GATEWAY_PAUSE_SECONDS))
