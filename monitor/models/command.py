from django.db import models
from django.db.models import Q
from django.db.models.functions import Now


class Command(models.Model):
    """An order to one trace. A halt that reaches descendants is one row for each, so each is confirmed by itself."""

    class Action(models.TextChoices):
        HALT = "halt"
        PAUSE = "pause"
        RESUME = "resume"
        STEER = "steer"

    trace = models.ForeignKey("Trace", models.CASCADE, related_name="commands")
    action = models.TextField(choices=Action)
    text = models.TextField()  # The reason, or the guidance.
    actor = models.TextField()
    inherited = models.BooleanField(db_default=False)  # From the halt of an ancestor.
    lifted_by = models.OneToOneField("self", models.CASCADE, null=True, related_name="lifts")  # A pause's resume.
    requested_at = models.DateTimeField(db_default=Now())
    delivered_at = models.DateTimeField(null=True)
    stopped_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(
                fields=["trace", "action"],
                name="command_in_force_once",
                condition=Q(action__in=["halt", "pause"], lifted_by__isnull=True),
            )
        ]
