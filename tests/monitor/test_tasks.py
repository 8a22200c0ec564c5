import pytest

from monitor import health, tasks


@pytest.mark.django_db(transaction=True)
def test_a_worker_whose_checks_keep_failing_does_not_pass_for_healthy(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("monitor.liveness.checking.check", lambda: 1 / 0)
        tasks.sweep()
    assert not health.worker_answers()
    tasks.sweep()
    assert health.worker_answers()
