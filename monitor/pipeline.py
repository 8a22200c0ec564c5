"""What follows an event, from its arrival to an alert, and what follows the passing of time.

A step writes its own rows and returns what changed. This file hands that to the next step, inside one transaction
where both must hold or neither. Whatever runs after a commit is found again by `keep_time` or `alert` if it is lost.
"""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from loopwatch.database import is_database_fault
from loopwatch.environment import JudgeSettings
from monitor.alerts import caps as cap_alerts
from monitor.alerts import outbox, planner
from monitor.analysis import analyser, claims, embedding
from monitor.baselines import budget, rollups, watch
from monitor.control import blocks, commanding, heartbeats
from monitor.core import clock, locks, notices
from monitor.core.db import Connection
from monitor.core.locks import Lock
from monitor.findings import dismissal
from monitor.findings import writer as findings
from monitor.incidents import fleet, grouping, settling
from monitor.incidents.writer import IncidentWriter, locked
from monitor.ingest import storing, traces
from monitor.judge import questions, worker
from monitor.liveness import checking, pulses
from monitor.liveness.clock import heard_since
from monitor.models import Finding, Project, Question
from monitor.reports import days, morning
from monitor.retention import expiry
from monitor.rules import enforcement, metering
from monitor.sessions import watch as sessions

logger = logging.getLogger(__name__)

_EMBEDDING_REPORT_GAP = timedelta(minutes=1)  # Finding out reads the whole model.
_SECONDS_FOR_SESSIONS = 0.5  # Of each sweep. Analysis waits for the same worker.
_STARTED_AT = timezone.now()


# 1. Events arrive, in a web process.


async def ingest(
    db: Connection, project_pk: int, append: Callable[[], Awaitable[storing.Appended]], lock_wait_ms: int | None = None
) -> storing.Appended:
    """`append` is one of `storing`'s. Returns what it has stored, once that is committed.

    Under a fixed clock the events are not queued for the workers, which keep the real time. Call `analyse_now`.
    """
    async with storing.transaction(db, lock_wait_ms):
        stored = await append()
        if stored.grown:
            await claims.enqueue(db, [] if clock.fixed() else stored.backlog, stored.new, stored.at)
        if stored.begun:
            await rollups.follow(db, stored.begun)
        if stored.in_session and not clock.fixed():
            await sessions.enqueue(db, stored.in_session, stored.at)
        if stored.clients:
            await heartbeats.note_senders(db, project_pk, stored.clients)
        if stored.ended_waits:
            await findings.recover_waits(db, stored.ended_waits)
        if stored.reopened:
            await findings.recover_earlier_waits(db, stored.reopened)
            await commanding.end_refusals(db, project_pk, stored.reopened)
        if stored.adopted:
            await commanding.inherit(db, project_pk, stored.adopted)
        if stored.new or stored.adopted:
            await commanding.halt_returned(db, project_pk, {*stored.new, *stored.adopted})
        if stored.described:
            await blocks.enforce(db, project_pk, stored.described)
        if stored.stopped:
            await commanding.confirm_stopped(db, stored.stopped)
    if stored.grown:
        if not clock.fixed():
            notices.wake_workers()
        notices.tell_pages(stored.grown, urgent=bool(stored.ended_waits or stored.stopped), project_pk=project_pk)
    return stored


# 2. A worker analyses them.


def analyse(seconds: float) -> bool:
    """Work off the backlog for about this long. Returns whether some of it may be left.

    Rounds without the embedding model and with it alternate. Events that arrive during the last two are left to the
    next call. Chasing them would make for many small rounds, which cost several times as much for each event.
    """
    deadline = time.monotonic() + seconds
    while True:
        taken, is_done = [], True
        for with_model in (False, True):
            claimed, others_wait = analyser.claim_round(with_model)
            if claimed:
                is_done &= _analyse_round(claimed, with_model) and not others_wait
                taken += claimed
        if is_done:  # Another worker may have had the notice of their next events, and found them locked.
            return claims.have_backlog(taken)
        if time.monotonic() > deadline:
            return True


def _analyse_round(claimed: list[claims.Claim], with_model: bool) -> bool:
    """Returns whether it did all that a round of its kind can for these traces."""
    try:
        with transaction.atomic():
            project = Project.objects.get(pk=claimed[0].project_pk)
            analysed, found = _analyse_and_store(project, claimed, with_model)
            questions.queue(project, found, analysed.cursors)
            metering.note(project, analysed.cursors)
    except Exception as error:
        if is_database_fault(error):
            claims.release_unchanged(claimed)
            raise
        logger.exception("A round of analysis failed. Its traces will be tried one by one.")
        claims.release_failed(claimed, error)
        return False
    notices.tell_pages(analysed.cursors, project_pk=project.pk)
    try:  # After the commit: ingest takes the commands' lock, and waits for findings that this round held.
        enforcement.after_round(project, list(analysed.cursors), analysed.workflows)
    except Exception:
        logger.exception("The rules failed after a round of analysis. The sweep will try them again.")
    return analysed.is_done


def analyse_now(project_pk: int, events: Mapping[int, int]) -> None:
    """For traces that were not queued, each with the number of events that it has. Neither judge nor rules follow."""
    waiting = [claims.Claim(pk, until, claims.Strikes.NONE, project_pk) for pk, until in events.items()]
    while claimed := waiting[: analyser.TRACES_PER_ROUND]:
        with transaction.atomic():
            cursors = _analyse_and_store(Project.objects.get(pk=project_pk), claimed, with_model=True)[0].cursors
        waiting[: len(claimed)] = [claim for claim in claimed if cursors.get(claim.pk, claim.until) < claim.until]


def _analyse_and_store(
    project: Project, claimed: list[claims.Claim], with_model: bool
) -> tuple[analyser.Analysed, list[Finding]]:
    analysed = analyser.run_round(project, claimed, with_model)
    found = [*analysed.findings, *budget.findings(analysed.cursors)]
    store_findings(project, found)  # Late, since the project's other rounds wait for its lock until the commit.
    return analysed, found


# 3. Findings are stored, and join incidents. Alerts follow the commit.


def store_findings(project: Project, found: Collection[Finding]) -> None:
    if found:
        with changing_incidents(project) as incidents:
            restate(found, incidents)


def restate(found: Iterable[Finding], incidents: IncidentWriter, *, unmark: bool = False) -> None:
    """Store findings inside `changing_incidents`."""
    if changes := findings.store(incidents.project, found, incidents.now, unmark=unmark):
        new_verdicts = grouping.group(changes, incidents)
        rollups.recount(change.trace.pk for change in changes if change.changes_loop)
        loops = {change.trace.pk for change in changes if change.changes_loop and change.finding.is_loop}
        notices.tell_pages_of_loops_on_commit(loops, project_pk=incidents.project.pk)
        if others := new_verdicts - loops:
            notices.tell_pages_on_commit(others, project_pk=incidents.project.pk)


def after_losing_findings(trace_pks: Collection[int], incident_pks: Collection[int], incidents: IncidentWriter) -> None:
    """Some findings of these traces and incidents have been marked as not a loop, or deleted."""
    rollups.recount(trace_pks)
    settling.settle(incident_pks, incidents)
    notices.tell_pages_on_commit(trace_pks, project_pk=incidents.project.pk)


@contextmanager
def changing_incidents(project: Project) -> Iterator[IncidentWriter]:
    """Every change of a project's findings or incidents happens inside this."""
    with locked(project) as incidents:
        yield incidents
    if incidents.has_news:
        transaction.on_commit(lambda: _plan_alerts(project, planner.queue))


def _plan_alerts(project: Project, queue: Callable[[Project], None]) -> bool:
    """Returns whether it worked. A fault here must fail neither the work before it nor another project's alerts."""
    try:
        queue(project)
    except Exception:
        logger.exception("Could not queue alerts. The next round of the outbox tries again.")
        return False
    return True


# 4. The judge, if there is one, gives its opinion.


def put_to_judge(judge: JudgeSettings, question: Question) -> None:
    trace = question.finding.trace
    ending = worker.ask(judge, question)
    with changing_incidents(trace.project) as incidents:
        restate(questions.end(trace.project, question.pk, ending), incidents)
    enforcement.after_round(trace.project, [trace.pk], [trace.workflow])


# 5. Time passes. The scheduler starts these through `monitor.tasks`. A replay names its one `environment`.


def keep_time() -> None:
    projects = list(Project.objects.all())

    def sweep(project: Project) -> None:
        check_liveness(project)
        check_budgets(project)
        end_overdue_questions(project)
        enforcement.sweep(project)
        close_what_is_over(project)
        check_sessions(project, _SECONDS_FOR_SESSIONS / len(projects))

    _for_each(projects, sweep)
    pulses.record("worker")  # Last, so that the board says it is blind if any of the above keeps failing.
    if not pulses.is_recent("embedding", _EMBEDDING_REPORT_GAP, since=_STARTED_AT):
        pulses.record("embedding", embedding.status())


def check_liveness(project: Project, environment: str | None = None) -> None:
    check = checking.Check(project)
    for pks in check.due(environment):
        if _is_replaying(project):
            return
        with transaction.atomic():
            changed, found = check.lock_and_judge(pks)
            traces.set_liveness(changed)
            store_findings(project, found)
        notices.tell_pages(pks, urgent=True, project_pk=project.pk)


def check_budgets(project: Project) -> None:
    if budget.findings_of_running(project) and not _is_replaying(project):
        with changing_incidents(project) as incidents:
            restate(budget.findings_of_running(project), incidents)


def check_sessions(project: Project, seconds: float = _SECONDS_FOR_SESSIONS) -> None:
    if not sessions.is_due(project, timezone.now()):
        return
    deadline = time.monotonic() + seconds
    with locks.alone(f"sessions of {project.pk}") as is_ours:
        while is_ours and time.monotonic() < deadline and (batch := sessions.read_due(project, timezone.now())):
            with changing_incidents(project) as incidents:
                stated = sessions.record(project, batch, incidents.now)
                restate([one.finding for one in stated], incidents)
                sessions.link(stated)
            if stated:
                notices.tell_pages(
                    [pk for one in stated for pk in (one.finding.trace_id, *one.run_pks)], project_pk=project.pk
                )


def end_overdue_questions(project: Project) -> None:
    if questions.overdue(project).exists():
        with changing_incidents(project) as incidents:
            restate(questions.end_overdue(project), incidents)


def close_what_is_over(project: Project, environment: str | None = None) -> None:
    """Silences whose time is up, and incidents that have calmed."""
    is_due = dismissal.due(project, clock.now()).exists() or settling.is_due(project, environment)
    if is_due and not _is_replaying(project):
        with changing_incidents(project) as incidents:
            restate(dismissal.end_due(project, incidents.now), incidents, unmark=True)
            settling.sweep(incidents, environment)


def alert() -> None:
    planners = planner.queue, cap_alerts.queue
    planned = [_plan_alerts(project, queue) for project in Project.objects.all() for queue in planners]
    outbox.deliver_due()
    if all(planned):  # Otherwise the board says that no alerts are going out.
        pulses.record("chores")


def roll_up() -> None:
    rollups.keep_up()
    _for_each(Project.objects.all(), lambda project: watch_fleet(project, timezone.now()))


def watch_fleet(project: Project, now: datetime, environment: str | None = None) -> None:
    with rollups.exclusive():
        if _is_replaying(project):
            return
        watched = watch.check(project, now, heard_since(now), environment)
        if fleet.is_due(project, watched):
            with changing_incidents(project) as incidents:
                fleet.record(watched, incidents)


def report() -> None:
    days.keep_up()
    _for_each(Project.objects.all(), _send_morning_report)


def _send_morning_report(project: Project) -> None:
    if due := morning.write_due(project):
        with transaction.atomic():
            if morning.claim(project, due):
                outbox.queue_report(project, due.last_day.isoformat(), due.title, due.text, due.link, due.payload)


def expire() -> None:
    if expiry.is_due():  # Both read events to count a trace for the first time.
        rollups.keep_up()
        days.keep_up()
    try:
        expiry.tend_partitions()
    finally:
        expiry.expire()


def _for_each(projects: Iterable[Project], work: Callable[[Project], None]) -> None:
    """A fault in one project is raised once the others have had their turn, or it would stop them for good."""
    faults = []
    for project in projects:
        try:
            work(project)
        except Exception as error:
            if is_database_fault(error):
                raise
            error.add_note(f"In the project {project.slug}.")
            faults.append(error)
    if faults:
        raise ExceptionGroup("Several projects failed.", faults) if faults[1:] else faults[0]


def _is_replaying(project: Project) -> bool:
    """By the real time, all that a replay has open is long overdue. So the workers' clock waits for it to finish."""
    return locks.is_held_by_another(Lock.REPLAY, project.pk)
