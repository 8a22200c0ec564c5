from django.db import models


class Client(models.Model):
    """An agent process, as it names itself when it sends and polls."""

    id = models.TextField(primary_key=True)
    host = models.TextField()
    pid = models.BigIntegerField(null=True)
    polled_at = models.DateTimeField(null=True)
