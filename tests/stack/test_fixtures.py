import os
import subprocess
import sys

import psycopg
import redis
from django.conf import settings
from django.contrib.auth.models import User

from tests.support.stack import ROOT


def test_the_settings_name_the_database_and_broker_that_tests_use(transactional_db):
    User.objects.create(username="someone")
    with psycopg.connect(settings.DATABASE_URL) as connection:
        assert connection.execute("SELECT username FROM auth_user").fetchall() == [("someone",)]
    with redis.Redis.from_url(settings.CELERY_BROKER_URL) as broker:
        assert broker.ping()


def test_a_developers_variables_do_not_reach_tests():
    own = {"DATABASE_URL": "postgres:///mine", "REDIS_URL": "redis://mine", "LOOPWATCH_PUBLIC_URL": "https://mine"}
    code = "import os, tests.support.settings as s; print(s.DATABASES, s.REDIS_URL, s.PUBLIC_URL, os.environ)"
    seen = subprocess.check_output([sys.executable, "-c", code], env={**os.environ, **own}, cwd=ROOT, text=True)
    assert "test_loopwatch" in seen
    assert "/mine" not in seen and "'mine'" not in seen
