from django.db import models
from django.db.models.functions import Now


class AuditEntry(models.Model):
    """One thing that somebody did. It holds no foreign key, so that it outlives both its actor and its subject."""

    at = models.DateTimeField(db_default=Now())
    actor = models.TextField()
    action = models.TextField()  # As it reads after the actor's name: "halted", "revoked the key".
    subject = models.TextField()
    why = models.TextField()
    link = models.TextField()  # The path of the subject's page, if it has one.
