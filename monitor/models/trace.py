from urllib.parse import quote

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from monitor.models.command import Command
from monitor.models.finding import Finding

DEMO_ENVIRONMENT = "demo"
OPEN_STATUSES = ("running", "abandoned")


class TraceQuerySet(models.QuerySet["Trace"]):
    def detailed(self) -> "TraceQuerySet":
        """With all that a row or an API answer shows, in a fixed number of queries."""
        return (
            self.select_related("analysis")
            .defer("analysis__state", "analysis__graph")
            .prefetch_related("findings", "commands")
        )


class Trace(models.Model):
    """One run of a workflow, with its running totals. Rows are made and moved by `monitor.ingest`.

    No column that changes with every batch is indexed, so that Postgres can update the row in place.
    """

    trace_id = models.TextField(unique=True)
    workflow = models.TextField(db_default="")
    version = models.TextField(db_default="")
    environment = models.TextField(db_default="")
    session_id = models.TextField(db_default="")
    parent_trace_id = models.TextField(db_default="")
    framework = models.TextField(db_default="")
    max_steps = models.BigIntegerField(null=True)
    metadata = models.JSONField(null=True)
    client_ids = ArrayField(models.TextField(), db_default=[])  # The processes that sent it, the latest last.

    status = models.TextField(db_default="running")
    error = models.TextField(db_default="")
    waits = models.JSONField(db_default=models.Value([], models.JSONField()))  # Begun and not returned, oldest first.
    first_event_at = models.DateTimeField(db_default=Now())  # These three are times of arrival.
    last_event_at = models.DateTimeField(db_default=Now())
    ended_at = models.DateTimeField(null=True)

    events = models.BigIntegerField(db_default=0)  # Also the next position.
    steps = models.BigIntegerField(db_default=0)
    tool_calls = models.BigIntegerField(db_default=0)
    llm_calls = models.BigIntegerField(db_default=0)
    input_tokens = models.BigIntegerField(db_default=0)
    output_tokens = models.BigIntegerField(db_default=0)
    cost_usd = models.FloatField(null=True)  # Of the priced calls; null until there is one.
    unpriced_calls = models.BigIntegerField(db_default=0)
    dropped_events = models.BigIntegerField(db_default=0)

    objects = TraceQuerySet.as_manager()

    class Meta:
        indexes = [
            models.Index(fields=["workflow", "-id"], name="trace_workflow"),
            models.Index(fields=["status", "-id"], name="trace_status"),
            models.Index(fields=["ended_at"], name="trace_ended", condition=Q(ended_at__isnull=False)),
            models.Index(fields=["parent_trace_id"], name="trace_parent", condition=~Q(parent_trace_id="")),
            GinIndex(
                fields=["client_ids"], name="trace_clients", condition=Q(status__in=OPEN_STATUSES), fastupdate=False
            ),
        ]

    def __str__(self) -> str:
        return self.trace_id

    def get_absolute_url(self) -> str:
        # `reverse` leaves slashes as they are, and a browser would resolve an id such as `a/../b`.
        return f"/traces/{quote(self.trace_id, safe='')}/"

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    @property
    def is_demo(self) -> bool:
        return self.environment == DEMO_ENVIRONMENT

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def halt(self) -> Command | None:
        return self._in_force(Command.Action.HALT)

    @property
    def pause(self) -> Command | None:
        return None if self.halt else self._in_force(Command.Action.PAUSE)

    @property
    def activity(self) -> str | None:
        if self.status != "running":
            return None
        if self.pause and self.pause.delivered_at:
            return "paused"
        return "waiting" if any(wait["on"] == "human" for wait in self.waits) else "active"

    @property
    def verdict(self) -> Finding | None:
        """The finding that matters most: one that still holds, then the more certain, then the later."""
        return max(self.findings.all(), key=lambda f: (f.holds, f.level == "looping", f.index), default=None)

    def _in_force(self, action: str) -> Command | None:
        return next((c for c in self.commands.all() if c.action == action and c.lifted_by_id is None), None)
