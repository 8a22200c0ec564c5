"""The pages of incidents and silences."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import Count, Exists, F, OuterRef, Q
from django.http import Http404, HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.views.decorators.http import require_safe

from monitor.baselines import members, watch
from monitor.incidents import dismissal, settling
from monitor.incidents.figures import figures_of
from monitor.models import Incident, Trace
from monitor.models.incident import IncidentQuerySet
from monitor.web import fleet
from monitor.web.live import MOST_HELD, Held, held_rows, one_moment, render_live

ON_BOARD = 3
PER_PAGE = 50
TRACES_SHOWN = 20
GRAPHS_SHOWN = 6
CHANGES_SHOWN = 50


class Place(forms.Form):
    workflow = forms.CharField(required=False, strip=False)
    environment = forms.CharField(required=False, strip=False)

    @property
    def chosen(self) -> dict[str, str]:
        return {name: value for name, value in self.cleaned_data.items() if value} if self.is_valid() else {}

    @property
    def query(self) -> QueryDict:
        return QueryDict(urlencode(self.chosen))

    def incidents(self, state: str) -> IncidentQuerySet:
        order = ["-resolved_at"] if state == "resolved" else ["severity", "-opened_at"]
        found = Incident.objects.in_state(state).filter(**self.chosen).order_by(*order, "-pk")
        return found if self.is_valid() else found.none()


def on_board(query: QueryDict, held: Held) -> dict[str, Any]:
    """The context of `board/incidents.html`."""
    place = Place(query)
    opened = place.incidents("open")
    return {
        "incidents": figures_of(_rows(held, list(opened[:ON_BOARD]))),
        "open_incidents": opened.count(),
        "silences": dismissal.silences_in_force().filter(**place.chosen).count(),
        "place": place.query,
    }


@require_safe
def incident_list(request: HttpRequest) -> HttpResponse:
    place = Place(request.GET)
    state = next((state for state in Incident.STATES if state == request.GET.get("state")), "open")
    page = Paginator(place.incidents(state), PER_PAGE).get_page(request.GET.get("page"))
    context = {**_tabs(place, state), "page": page, "incidents": figures_of(_rows(held_rows(request), list(page)))}
    return render_live(request, "incidents/list.html", context)


@require_safe
def silence_list(request: HttpRequest) -> HttpResponse:
    place = Place(request.GET)
    silences = dismissal.silences_in_force().filter(**place.chosen).annotate(marks=Count("findings"))
    return render_live(request, "incidents/silences.html", {**_tabs(place, "silences"), "silence_list": silences})


@require_safe
@one_moment()
def incident_page(request: HttpRequest, pk: int) -> HttpResponse:
    incident = Incident.objects.filter(pk=pk).first()
    if incident is None:
        if getattr(request, "htmx", None):
            raise Http404  # The open page then reloads, and is sent on.
        messages.info(request, "That incident is gone: its one suspect recovered, or its traces joined another.")
        return redirect("incidents")
    shown = [*held_rows(request).get("members", []), *_members(incident)]
    rows = Trace.objects.detailed().in_bulk(shown)
    traces = [rows[pk] for pk in dict.fromkeys(shown) if pk in rows]
    context = {
        "incident": incident,
        "figures": figures_of([incident])[0],
        "traces": traces,
        "drawn": fleet.drawings(traces) if incident.is_fleet or incident.kind == "over_budget" else None,
        "compared": fleet.compare(incident),
        "example": incident.findings.select_related("trace").order_by("-dismissed_at", "level", "-pk").first(),
        "marked": incident.findings.exclude(dismissed_at=None).count(),
        "changes": incident.changes.reverse()[:CHANGES_SHOWN],
        "silence": dismissal.silences_in_force().filter(key=incident.key).first(),
        "quiet": watch.CALM if incident.is_fleet else settling.QUIET,
    }
    return render_live(request, "incidents/page.html", context)


def _members(incident: Incident) -> list[int]:
    if incident.is_fleet:
        return members.costliest(incident, GRAPHS_SHOWN)
    counting = incident.findings.filter(dismissed_at=None)
    going_on = Q(Exists(counting.filter(trace=OuterRef("pk"), recovered_at=None)), status="running")
    pks = Trace.objects.filter(pk__in=counting.values("trace")).alias(goes_on=going_on).values_list("pk", flat=True)
    if incident.kind == "over_budget":
        tokens = F("input_tokens") + F("output_tokens")
        return list(pks.order_by("-goes_on", F("cost_usd").desc(nulls_last=True), tokens.desc())[:GRAPHS_SHOWN])
    return list(pks.order_by("-goes_on", "-pk")[:TRACES_SHOWN])


def _rows(held: Held, incidents: list[Incident]) -> list[Incident]:
    """Those under the pointer or the focus stay where they are. New ones join at the end."""
    pks = held.get("incidents", [])
    rows = Incident.objects.in_bulk(pks)
    return [*(rows[pk] for pk in pks if pk in rows), *(new for new in incidents if new.pk not in rows)][:MOST_HELD]


def _tabs(place: Place, current: str) -> dict[str, Any]:
    return {
        "tab": current,
        "place": place.query,
        "tabs": {state: place.incidents(state).count() for state in Incident.STATES},
        "silences": dismissal.silences_in_force().filter(**place.chosen).count(),
        "quiet": settling.QUIET,
    }
