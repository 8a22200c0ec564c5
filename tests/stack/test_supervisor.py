import signal
import subprocess
import sys

import psutil
import pytest

from loopwatch.stack import StackError
from loopwatch.stack import supervisor as supervisor_module
from loopwatch.stack.process import Program, stop_leftover
from loopwatch.stack.supervisor import Supervisor
from tests.stack.checks import alive


@pytest.fixture
def children():
    return {}


@pytest.fixture
def supervisor(children):
    supervisor = Supervisor(children.update)
    yield supervisor
    supervisor.stop()


def shell(name, script, folder):
    return Program(name, ["/bin/sh", "-c", script], cwd=folder)


def test_a_child_that_keeps_dying_is_retried_ever_more_slowly_and_fails_the_start(supervisor, tmp_path, capsys):
    supervisor.start(shell("flaky", "echo no luck; exit 3", tmp_path), stage=0)
    assert not supervisor.wait_ready("flaky", lambda: False, timeout=200)
    lines = capsys.readouterr().out.splitlines()
    assert lines[::2] == ["flaky     | no luck"] * 5
    assert lines[1::2] == [f"flaky exited with status 3. Restarting it in {delay} s." for delay in (0.25, 0.5, 1, 2, 4)]


def test_later_stages_stop_first(supervisor, tmp_path):
    for stage, name in enumerate(["database", "web"]):
        script = (
            f"trap 'sleep 0.{stage * 3}; echo {name} >> order; exit' TERM; touch {name}; while :; do sleep 0.05; done"
        )
        supervisor.start(shell(name, script, tmp_path), stage)
        assert supervisor.wait_until((tmp_path / name).exists, timeout=30)
    supervisor.stop()
    assert (tmp_path / "order").read_text().split() == ["web", "database"]


def test_a_child_that_will_not_stop_is_killed(supervisor, children, tmp_path, monkeypatch):
    monkeypatch.setattr(supervisor_module, "GRACE_SECONDS", 0.2)
    supervisor.start(shell("deaf", "trap '' TERM; touch ready; sleep 100", tmp_path), stage=0)
    assert supervisor.wait_until((tmp_path / "ready").exists, timeout=30)
    child = psutil.Process(children["deaf"]["pid"])
    supervisor.stop()
    assert not alive([child])


def test_a_step_is_heard_only_when_it_fails(supervisor, tmp_path, capsys):
    assert supervisor.run(shell("step", "echo fine", tmp_path), "It failed.") == ["fine"]
    with pytest.raises(StackError, match="It failed"):
        supervisor.run(shell("step", r"printf 'bad \377\n' >&2; exit 1", tmp_path), "It failed.")
    assert capsys.readouterr().out == "step      | bad \N{REPLACEMENT CHARACTER}\n"


def test_a_stranger_who_got_a_recorded_pid_is_left_alone():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE, process_group=0) as stranger:
        created = psutil.Process(stranger.pid).create_time()
        stop_leftover({"pid": stranger.pid, "group": stranger.pid, "created": created - 60, "signal": signal.SIGTERM})
        stranger.communicate(b"\n")
    assert stranger.returncode == 0
