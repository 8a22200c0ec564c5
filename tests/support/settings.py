"""Loopwatch's settings, pointed at the services that `conftest.py` starts when a test first needs them.

pytest-django loads this before any conftest, so this is where the developer's own variables are dropped.
"""

import os
import secrets
import tempfile
from pathlib import Path

from loopwatch.stack.broker import Broker
from loopwatch.stack.ports import free_port
from loopwatch.stack.postgres import Postgres

for _name in list(os.environ):
    # The two folders hold only downloads.
    if _name.startswith(("LOOPWATCH_", "CELERY_", "PG", "DATABASE_URL", "REDIS_URL")) and _name not in (
        "LOOPWATCH_CACHE_DIR",
        "LOOPWATCH_MODEL_DIR",
    ):
        del os.environ[_name]

# Or each of the many processes that the tests start would compile Loopwatch anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

_folder = Path(tempfile.gettempdir(), f"loopwatch-test-{secrets.token_hex(6)}").resolve()
TEST_POSTGRES = Postgres(_folder, free_port(), secrets.token_hex())
TEST_BROKER = Broker(_folder, free_port(), secrets.token_hex())

# Or a test's `manage.py` would find the stack that the developer has running.
os.environ["LOOPWATCH_DATA_DIR"] = str(_folder)

_variables = {
    "DATABASE_URL": TEST_POSTGRES.url("test_loopwatch"),
    "REDIS_URL": TEST_BROKER.url(),
    "LOOPWATCH_SECRET_KEY": secrets.token_hex(),
}
os.environ.update(_variables)
from loopwatch.settings import *  # noqa: E402, F403
from loopwatch.settings import DATABASES  # noqa: E402

for _name in _variables:
    del os.environ[_name]

DATABASES["default"]["TEST"] = {"NAME": "test_loopwatch"}  # So that DATABASE_URL names the test database too.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
