"""The board: what needs a person now, worst first."""

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_safe

from monitor.accounts.roles import Role
from monitor.core import addresses, sql
from monitor.models import Project
from monitor.models.project import Projects
from monitor.queries.overview import overview
from monitor.queries.search import TraceFilter
from monitor.web import sections
from monitor.web.access import flags_of, visit_of
from monitor.web.live import PART_LAYOUT, Held, banners, held_rows, read_held, render_live
from monitor.web.views import combined, sessions
from monitor.web.views.connect import admins, connect_form
from monitor.web.views.incidents import on_board

FIRST_TRACES = 5
_OF_ARRIVAL = ("trace_id", "workflow", "status", "events", "last_event_at")


class Query(NamedTuple):
    projects: tuple[Project, ...]  # Oldest first. With several, it is the board of them all, which has no filter.
    filter: str  # As in an address.
    slug: str | None = None  # What its links name.


class Viewpoint(NamedTuple):
    """All that makes one person's board differ from another's with the same filter."""

    roles: tuple[Role, ...]  # In each of the query's projects.
    zone: str | None
    held: str
    is_folded: bool = False  # The list of healthy traces.


class _Reading:
    """The part of a board that is the same for everyone, and costs the most."""

    def __init__(self, project: Project, query: QueryDict) -> None:
        form, now = TraceFilter(project, query, is_typed=True), timezone.now()
        matching = form.apply(project.traces)
        self._sessions = sessions.matching(project, form)
        running = overview(matching, self._sessions, now)
        self._project, self._form, self._query = project, form, query.copy()
        if (named := form.names.get("workflow")) and query["workflow"] not in named:
            self._query["workflow"] = named[0]  # Incidents go by the exact name.
        self._lists = sections.listed(matching, running, now)
        newest = list(project.traces.only(*_OF_ARRIVAL).order_by("-pk")[: FIRST_TRACES + 1])
        # A short run that ends well leaves no row, and whoever sent it is waiting to see it.
        is_quiet = not form.chosen and (len(newest) <= FIRST_TRACES or not running.counts)
        arrived = (trace for trace in newest if not trace.is_running and trace.pk not in self._lists["ended"])
        self._context = {
            "form": form,
            "any_traces": bool(newest),
            "arrived": next(arrived, None) if is_quiet else None,
            "admins": admins(project),
            **sections.tiles(running),
        }

    def context(self, held: Held, is_folded: bool = False) -> dict[str, Any]:
        shown = sections.shown(self._project, self._lists, held, is_folded)
        return {
            **self._context,
            **shown,
            "matches": self._form.matches([trace.pk for section in shown.values() for trace in section.traces]),
            **sessions.on_board(self._project, self._sessions, held),
            **on_board(self._project, self._query, held),
        }


@require_safe
@sql.snapshot()
def board(request: HttpRequest) -> HttpResponse:
    visit, held = visit_of(request), held_rows(request)
    if visit.project:
        context = _Reading(visit.project, request.GET).context(held)
        return render_live(request, "board.html", {**context, **connect_form(request), "is_fed": True})
    if not visit.roles:  # A page that is still open reloads itself on a 404.
        return render(request, "projects/none.html", status=404 if getattr(request, "htmx", None) else 200)
    reading = combined.Reading(visit.roles)
    context = {**reading.context(held), **combined.places(visit.roles.items()), "is_fed": True}
    return render_live(request, combined.TEMPLATE, context, reading.projects)


@sql.snapshot()
def live_parts(query: Query, viewpoints: Iterable[Viewpoint]) -> dict[Viewpoint, str]:
    """What `board` would answer each of them with when their page refreshes."""
    sql.run("SET LOCAL statement_timeout = '7s'")  # The page has given up by then, and other boards need the renderer.
    with addresses.within(query.slug):
        request, (first, *others) = HttpRequest(), query.projects
        request.path, request.GET = reverse("board"), QueryDict(query.filter)
        request.META["QUERY_STRING"] = query.filter
        # A feed may outlast a project's name.
        projects = list(Project.objects.filter(pk__in=[one.pk for one in query.projects])) if others else []
        reading = combined.Reading(projects) if others else _Reading(first, request.GET)
        shared = {**banners(Projects(query.projects) if others else first), "layout": PART_LAYOUT}
        context_with = cache(lambda held, is_folded: reading.context(read_held(held), is_folded))
        parts: dict[Viewpoint, str] = {}
        for viewpoint in viewpoints:
            places = combined.places(zip(projects, viewpoint.roles, strict=True)) if others else {}
            with timezone.override(viewpoint.zone):
                own = context_with(viewpoint.held, viewpoint.is_folded)
                context = {**own, **shared, **places, **flags_of(max(viewpoint.roles))}
                parts[viewpoint] = render_to_string(combined.TEMPLATE if others else "board.html", context, request)
    return parts
