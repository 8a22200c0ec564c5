"""The running traces at a glance: how many are in which trouble, what they spend, and which are the worst."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from django.contrib.postgres.aggregates import ArrayAgg
from django.db.models import Q, QuerySet

from monitor.core import statuses
from monitor.ingest import burn
from monitor.models import Finding
from monitor.models.finding import Waste
from monitor.models.predicates import ACROSS_RUNS, HOLDING, RUNNING
from monitor.models.trace import TraceQuerySet
from monitor.queries import sessions
from monitor.queries.search import RANK, TROUBLE, Rank
from monitor.queries.spending import Spending

_SESSION = ("trace__project", "trace__session_id")


class Overview(NamedTuple):
    counts: Counter[int]  # Of running traces, by rank.
    looping_sessions: int  # Like the next, without those that are blocked.
    suspect_sessions: int
    by_project: defaultdict[int, Counter[int]]  # The counts of each project, by its key.
    sessions_by_project: defaultdict[int, Counter[str]]  # By level.
    trouble: list[int]  # Their keys, by severity and then by burn.
    healthy: list[int]  # Newest first.
    spend: burn.Rate
    loop_spend: burn.Rate
    wasted_usd: float | None  # Inside the loops that are still going.
    wasted_tokens: int
    unpriced_calls: int


def overview(traces: TraceQuerySet, of_sessions: QuerySet[Finding], now: datetime) -> Overview:
    """`of_sessions` are from `sessions.in_trouble`."""
    # What ended in the last minute was part of its spend.
    recent = traces.filter(RUNNING.q() | Q(ended_at__gt=now - timedelta(seconds=60 + burn.SLOT_SECONDS)))
    ranked = recent.annotate(rank=RANK).values_list("project", "status", "rank")
    groups = ranked.annotate(pks=ArrayAgg("pk"), counts=ArrayAgg("events"))
    events = {pk: count for *_, pks, counts in groups for pk, count in zip(pks, counts, strict=True)}
    spending = Spending({group[0] for group in groups}, events)
    troubled, healthy = [], []
    by_project: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for project_pk, status, rank, pks, _ in groups:
        if status != statuses.RUNNING:
            continue
        by_project[project_pk][rank] += len(pks)
        if rank not in TROUBLE:
            healthy += pks
            continue
        for pk in pks:
            rate = spending.last_minute(now, [pk])
            troubled.append((rank, -rate.usd, -rate.tokens, -spending.cost_of(pk), -rate.steps, pk))
    troubled.sort()
    looping = [row[-1] for row in troubled if row[0] == Rank.LOOPING]
    across = list(sessions.going_on(of_sessions).values_list("pk", "trace", "level", *_SESSION))
    looping_sessions = {row[3:] for row in across if row[2] == "looping"}
    troubled_sessions = {row[3:] for row in across}
    sessions_by_project: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for session in troubled_sessions:
        sessions_by_project[session[0]]["looping" if session in looping_sessions else "suspect"] += 1
    counted = (Q(trace__in=looping) & ~ACROSS_RUNS.q()) | Q(pk__in=[row[0] for row in across])
    waste = Waste.of(Finding.objects.filter(HOLDING.q(), counted, trace__in=[*looping, *(row[1] for row in across)]))
    return Overview(
        counts=sum(by_project.values(), Counter()),
        looping_sessions=len(looping_sessions),
        suspect_sessions=len(troubled_sessions - looping_sessions),
        by_project=by_project,
        sessions_by_project=sessions_by_project,
        trouble=[row[-1] for row in troubled],
        healthy=sorted(healthy, reverse=True),
        spend=spending.last_minute(now),
        loop_spend=spending.last_minute(now, looping),
        wasted_usd=waste.wasted_usd if looping or looping_sessions else 0.0,
        wasted_tokens=waste.wasted_tokens,
        unpriced_calls=waste.unpriced_calls,
    )
