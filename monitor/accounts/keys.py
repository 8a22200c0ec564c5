"""Creating, recognising and revoking API keys."""

import asyncio
import time

from django.db import transaction
from django.db.models.functions import Now

from monitor import audit
from monitor.db import Pool
from monitor.models import Key

TRUSTED_SECONDS = 2.0  # So also the longest that another web process goes on taking a revoked key.

_trusted: dict[str, tuple[str, float]] = {}  # By digest. Only real keys get in, so a stranger cannot grow it.
_lookups: dict[str, asyncio.Task[str | None]] = {}


async def kind_of(digest: str, pool: Pool) -> str | None:
    """The kind of the key with this digest, or None if it is unknown or revoked."""
    kind, until = _trusted.get(digest, (None, 0))
    if time.monotonic() < until:
        return kind
    # A fleet shares a key, and all its requests would otherwise ask at the same moment.
    if digest not in _lookups:
        _lookups[digest] = asyncio.create_task(_look_up(digest, pool))
    return await asyncio.shield(_lookups[digest])


async def _look_up(digest: str, pool: Pool) -> str | None:
    try:
        async with pool.connection() as db:
            asked_at = time.monotonic()
            found = await db.execute("SELECT kind FROM monitor_key WHERE digest = %s AND revoked_at IS NULL", [digest])
            key = await found.fetchone()
    finally:
        del _lookups[digest]
    if key is None:
        return None
    _trusted[digest] = key["kind"], asked_at + TRUSTED_SECONDS
    return str(key["kind"])


@transaction.atomic
def create(name: str, kind: str, actor: str) -> str:
    """Returns the secret, which cannot be read again."""
    secret = Key.issue(name, kind, actor)
    audit.record(actor, f"created the {kind} key", f"{name} (…{secret[-4:]})")
    return secret


@transaction.atomic
def revoke(key: Key, actor: str) -> None:
    if Key.objects.filter(pk=key.pk, revoked_at=None).update(revoked_at=Now()):
        audit.record(actor, f"revoked the {key.kind} key", f"{key.name} (…{key.hint})" if key.hint else key.name)
    transaction.on_commit(lambda: _trusted.pop(key.digest, None))
