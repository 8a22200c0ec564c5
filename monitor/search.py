"""Which traces are in which trouble, and which match a filter. The board, the history and bulk halts share this."""

from enum import IntEnum
from typing import Any

from django import forms
from django.db.models import Case, Exists, OuterRef, Q, TextField, When
from django.db.models.functions import Cast

from monitor.models import Command, Finding
from monitor.models.trace import TraceQuerySet


class Rank(IntEnum):
    """Of a running trace, worst first."""

    LOOPING = 0
    HUNG = 1
    SUSPECT = 2
    LOST = 3
    KEPT_WAITING = 4
    COMMANDED = 5
    WAITING = 6
    HEALTHY = 7


TROUBLE = [rank for rank in Rank if rank < Rank.WAITING]

_findings = Finding.objects.filter(trace=OuterRef("pk"), dismissed_at=None)
_holding = _findings.filter(recovered_at=None)
_in_force = Command.objects.filter(trace=OuterRef("pk"), action__in=["halt", "pause"], lifted_by=None)
_is_held = Exists(_in_force.filter(action="pause", delivered_at__isnull=False)) & ~Exists(
    _in_force.filter(action="halt")
)
_hangs = Q(waits__contains=[{"on": "tool", "overdue": True}]) | Q(waits__contains=[{"on": "llm", "overdue": True}])

REFUSED = Exists(Command.objects.filter(trace=OuterRef("pk"), block__isnull=False))
EVER_LOOPED = Exists(_findings.filter(level="looping"))
STILL_LOOPING = Exists(_holding.filter(level="looping"))
ENDED_BADLY = (
    Q(ended_at__isnull=False) & (Q(status__in=["cap_hit", "halted"]) | STILL_LOOPING) & ~(Q(status="halted") & REFUSED)
)
RANK = Case(
    When(lost_since__isnull=False, then=int(Rank.LOST)),  # Whatever it did before, it spends nothing now.
    When(_is_held, then=int(Rank.COMMANDED)),
    When(STILL_LOOPING, then=int(Rank.LOOPING)),
    When(_hangs, then=int(Rank.HUNG)),
    When(Exists(_holding.filter(key__gte=0)), then=int(Rank.SUSPECT)),
    When(waits__contains=[{"on": "human", "overdue": True}], then=int(Rank.KEPT_WAITING)),
    When(Exists(_in_force), then=int(Rank.COMMANDED)),
    When(waits__contains=[{"on": "human"}], then=int(Rank.WAITING)),
    default=int(Rank.HEALTHY),
)

_STATES = {
    "trouble": ("In any trouble", TROUBLE),
    "looping": ("Looping", [Rank.LOOPING]),
    "hung": ("Hung", [Rank.HUNG]),
    "suspect": ("Suspect", [Rank.SUSPECT]),
    "lost": ("Lost", [Rank.LOST]),
    "waiting": ("Waiting for a person", [Rank.KEPT_WAITING, Rank.WAITING]),
    "healthy": ("Healthy", [Rank.WAITING, Rank.HEALTHY]),
}
_STATUSES = ("running", "completed", "failed", "cap_hit", "halted", "abandoned")


def _choice(choices: dict[str, str]) -> forms.ChoiceField:
    return forms.ChoiceField(required=False, choices={"": "Any", **choices})


class TraceFilter(forms.Form):
    """Its fields are the parameters of a page's address. Empty ones match everything."""

    q = forms.CharField(required=False, max_length=500, label="Search")
    workflow = forms.CharField(required=False, strip=False)
    version = forms.CharField(required=False, strip=False)
    environment = forms.CharField(required=False, strip=False)
    session = forms.CharField(required=False, strip=False)
    status = _choice({status: status.replace("_", " ").capitalize() for status in _STATUSES})
    state = _choice({name: label for name, (label, _) in _STATES.items()})  # Of running traces only.
    ended = _choice({"badly": "In a loop, at a cap or by a halt"})
    finding = _choice({"looping": "Looping", "suspect": "Suspect"})  # At any time, recovered or not.
    incident = forms.IntegerField(required=False, min_value=1, max_value=2**62)

    @property
    def chosen(self) -> dict[str, Any]:
        return {name: value for name, value in self.cleaned_data.items() if value} if self.is_valid() else {}

    def apply(self, traces: TraceQuerySet) -> TraceQuerySet:
        """A filter that cannot be read matches nothing, since its matches may be about to be halted."""
        if not self.is_valid():
            return traces.none()
        chosen = self.chosen
        columns = {"session": "session_id"} | {name: name for name in ("workflow", "version", "environment", "status")}
        traces = traces.filter(**{column: chosen[name] for name, column in columns.items() if name in chosen})
        if "state" in chosen:
            traces = traces.alias(its_rank=RANK).filter(status="running", its_rank__in=_STATES[chosen["state"]][1])
        if "ended" in chosen:
            traces = traces.filter(ENDED_BADLY)
        if "finding" in chosen:
            traces = traces.filter(Exists(_findings.filter(level=chosen["finding"])))
        if "incident" in chosen:
            traces = traces.filter(Exists(_findings.filter(incident=chosen["incident"])))
        for word in chosen.get("q", "").split():
            traces = traces.alias(about=Cast("metadata", TextField())).filter(_mentions(word))
        return traces


def _mentions(word: str) -> Q:
    columns = ("trace_id", "session_id", "workflow", "version", "names", "about")
    return Q(*((f"{column}__icontains", word) for column in columns), _connector=Q.OR)
