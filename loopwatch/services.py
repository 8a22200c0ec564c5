"""Reads `DATABASE_URL` and `REDIS_URL`, so that every client takes them to mean the same."""

import os
import re
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode, urlsplit

import environ

from loopwatch import environment as env

IDLE_SECONDS = 20  # A pool then closes a spare connection, for which Postgres holds about 5 MB.
_CONNECT_SECONDS = 3  # For each host.
_POSTGRES_URL = re.compile(r"(postgres(?:ql)?://(?:[^/?#]*@)?)([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)


def databases() -> dict[str, Any]:
    """Django's setting. With no URL, a query fails at once instead of trying whatever Postgres this machine has."""
    expected = _expected("postgres://user:password@host/name")
    return env.read("DATABASE_URL", "", lambda url: {"default": _database(url)} if url else {}, expected)


def redis_url() -> str:
    url = env.read("REDIS_URL", "", _checked_redis_url, _expected("redis://:password@host:6379/0"))
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    if parts.scheme == "rediss":
        return parts._replace(query=urlencode(options | _verification(options), safe="/")).geturl()
    if any(name.startswith("ssl_") for name in options):
        raise env.BadSetting("REDIS_URL has options for TLS, so it must begin with rediss://.")
    return url


def _expected(example: str) -> str:
    return f"a URL such as {example}, with any special character of the password %-encoded"


def _database(url: str) -> dict[str, Any]:
    if not (match := _POSTGRES_URL.fullmatch(url)):
        raise ValueError
    login, hosts, rest = match[1], match[2].split(","), match[3]
    addresses = [_split(f"//{host}") for host in hosts]
    database: dict[str, Any] = environ.Env.db_url_config(login + hosts[0] + rest, engine="loopwatch.database")
    if len(hosts) > 1:  # Not left to django-environ, which gives one host's port to another that has none.
        database["HOST"] = ",".join(unquote(address.hostname or "") for address in addresses)
        database["PORT"] = ",".join(str(address.port or "") for address in addresses)
    database.setdefault("OPTIONS", {}).update(
        target_session_attrs="read-write",
        connect_timeout=_CONNECT_SECONDS,
        # A server that vanishes from the network closes nothing. These notice within half a minute.
        keepalives_idle=10,
        keepalives_interval=5,
        keepalives_count=3,
        tcp_user_timeout=30_000,
        pool={"min_size": 1, "max_size": 10, "max_idle": IDLE_SECONDS, "timeout": _CONNECT_SECONDS * len(hosts)},
    )
    return database


def _checked_redis_url(url: str) -> str:
    if url and _split(url).scheme not in ("redis", "rediss"):
        raise ValueError
    return url


def _split(url: str) -> SplitResult:
    parts = urlsplit(url)
    if parts.port == 0:  # Reading the port checks it.
        raise ValueError
    return parts


def _verification(options: dict[str, str]) -> dict[str, str]:
    """In the spelling that both libraries know. Celery verifies nothing if these are missing or misspelt."""
    need = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    checks_name = env.FLAGS.get(options.get("ssl_check_hostname", "true").lower())
    if need not in ("required", "optional", "none") or checks_name is None:
        raise env.BadSetting("In REDIS_URL, ssl_cert_reqs must be required or none, and ssl_check_hostname a boolean.")
    for name in ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile"):
        if name in options and not (os.path.isabs(options[name]) and os.access(options[name], os.R_OK)):
            raise env.BadSetting(f"In REDIS_URL, {name} must be the absolute path of a file that can be read.")
    return {"ssl_cert_reqs": need, "ssl_check_hostname": str(checks_name and need != "none").lower()}
