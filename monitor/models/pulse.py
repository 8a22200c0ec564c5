from django.db import models


class Pulse(models.Model):
    """When a part of Loopwatch last showed that it works."""

    part = models.TextField(primary_key=True)
    at = models.DateTimeField()
    note = models.TextField(db_default="")  # What it had to say.
