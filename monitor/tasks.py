"""Celery's entry points. Each may run twice, or not at all, without harm."""

from celery import shared_task

from monitor import analysis, health, liveness, notices
from monitor.incidents import dismissal, settling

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


def _keep_time() -> None:
    liveness.check()
    dismissal.sweep()
    settling.sweep()
    health.record_worker_pulse()  # Last, so that the board says it is blind if any of the above keeps failing.
