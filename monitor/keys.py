"""Creating and revoking API keys."""

from django.db import transaction
from django.db.models.functions import Now

from monitor import audit
from monitor.models import Key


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
