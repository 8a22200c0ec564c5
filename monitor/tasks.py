"""Celery's entry points. Each may run twice, or not at all, without harm."""

from collections.abc import Callable

from celery import shared_task

from monitor import analysis, health, liveness, locks, notices, retention
from monitor.alerts import outbox
from monitor.baselines import rollups, watch
from monitor.incidents import dismissal, settling
from monitor.reports import days, morning
from monitor.rules import backtests, enforcement

_SLICE_SECONDS = 1.0  # Then the task queues itself anew, so that other tasks get a turn.


@shared_task(name="loopwatch.analyse")
def analyse() -> None:
    if analysis.analyse(_SLICE_SECONDS):
        notices.wake_workers()
        _keep_time()  # The sweep may be stuck in the queue behind this work.


@shared_task(name="loopwatch.sweep")
def sweep() -> None:
    """Catch what a lost notice missed, and what only the clock can tell."""
    try:
        _keep_time()
    finally:
        analyse()


@shared_task(name="loopwatch.chores.alert")
def alert() -> None:
    outbox.deliver_due()
    health.record_chores_pulse()


@shared_task(name="loopwatch.chores.backtest")
def backtest() -> None:
    _alone("backtest", backtests.work)


@shared_task(name="loopwatch.chores.roll_up")
def roll_up() -> None:
    _alone("roll_up", rollups.keep_up, watch.check)


@shared_task(name="loopwatch.chores.report")
def report() -> None:
    _alone("report", days.keep_up, morning.send_due)


@shared_task(name="loopwatch.chores.expire")
def expire() -> None:
    _alone("expire", retention.expire)


def _alone(job: str, *steps: Callable[[], object]) -> None:
    with locks.alone(job) as is_ours:
        if is_ours:
            for step in steps:
                step()


def _keep_time() -> None:
    liveness.check()
    enforcement.sweep()
    dismissal.sweep()
    settling.sweep()
    health.record_worker_pulse()  # Last, so that the board says it is blind if any of the above keeps failing.
