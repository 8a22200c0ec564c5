from django.db import models
from django.db.models.functions import Now


class LoginAttempt(models.Model):
    """A recent try at a password, which was wrong or is still being checked."""

    at = models.DateTimeField(db_default=Now(), db_index=True)
    name = models.TextField()  # A keyed hash, since people type passwords into the wrong field.
    address = models.TextField()
    browser = models.TextField()  # Empty unless this browser has logged in under the name before.
