"""The record of who did what, when and why."""

from monitor.events import clean_text
from monitor.models import AuditEntry

SYSTEM = "Loopwatch"  # The actor of what happens by itself.


def record(actor: str, action: str, subject: str, why: str = "", link: str = "") -> None:
    """Call it in the action's own transaction, and only if the action changed something."""
    AuditEntry.objects.create(actor=actor, action=action, subject=clean_text(subject), why=clean_text(why), link=link)
