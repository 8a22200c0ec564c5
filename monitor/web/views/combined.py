"""One board for all of a person's projects, worst first whichever it is of. It costs the same for any number."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from django.db.models import Count, QuerySet
from django.utils import timezone

from monitor.accounts.roles import Role
from monitor.models import Project
from monitor.models.project import Projects
from monitor.queries import causes, sessions
from monitor.queries.incidents import figures_of_groups
from monitor.queries.overview import overview
from monitor.queries.search import TROUBLE, Rank
from monitor.web import sections
from monitor.web.live import Held
from monitor.web.views import incidents
from monitor.web.views.sessions import on_board

TEMPLATE = "board/combined.html"
INCIDENTS = 10


class Summary(NamedTuple):
    project: Project
    has_traces: bool
    running: int
    looping: int  # Traces and sessions.
    troubled: int
    sessions: int  # That keep failing.
    incidents: int
    blocks: int
    silences: int

    @property
    def project_id(self) -> int:
        """For `{% row_of %}`."""
        return self.project.pk


class Reading:
    """The part that is the same for everyone with these projects."""

    def __init__(self, theirs: Iterable[Project]) -> None:
        self.projects = projects = Projects(tuple(theirs))
        now = timezone.now()
        self._sessions = sessions.in_trouble(projects, now)
        running = overview(projects.traces, self._sessions, now)
        self._lists = sections.listed(projects.traces, running, now)
        opened = list(projects.incidents.in_state("open").order_by("severity", "-opened_at", "-pk"))
        self._causes = causes.grouped(opened)
        by_project = Counter(incident.project_id for incident in opened)
        blocks, silences = _counts(projects.blocks.in_force()), _counts(projects.silences.in_force())
        connected = projects.with_traces()
        summaries = []
        for project in projects.each:
            traces, across = running.by_project[project.pk], running.sessions_by_project[project.pk]
            summary = Summary(
                project,
                has_traces=project.pk in connected,
                running=traces.total(),
                looping=traces[Rank.LOOPING] + across["looping"],
                troubled=sum(traces[rank] for rank in TROUBLE),
                sessions=across.total(),
                incidents=by_project[project.pk],
                blocks=blocks[project.pk],
                silences=silences[project.pk],
            )
            summaries.append(summary)
        figures = {"summaries": summaries, "open_incidents": len(opened), "any_traces": bool(connected)}
        self._context = sections.tiles(running) | figures

    def context(self, held: Held, is_folded: bool = False) -> dict[str, Any]:
        groups = incidents.held_groups(self.projects, held, self._causes[:INCIDENTS], self._causes)
        return {
            **self._context,
            **sections.shown(self.projects, self._lists, held, is_folded),
            **on_board(self.projects, self._sessions, held),
            "incidents": figures_of_groups(groups),
            "open_causes": len(self._causes),
        }


def _counts(rows: QuerySet[Any]) -> Counter[int]:
    """By their project's key."""
    return Counter(dict(rows.order_by().values_list("project").annotate(Count("pk"))))


def places(roles: Iterable[tuple[Project, Role]]) -> dict[str, Any]:
    """What `{% row_of %}` goes by."""
    return {"places": {project.pk: (project, role) for project, role in roles}}
