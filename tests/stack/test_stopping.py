"""Every way in which a stack ends, and the start after it."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from loopwatch.stack.folder import DataFolder
from tests.stack.checks import alive, assert_works, descendants
from tests.support.waiting import until


@pytest.fixture(scope="module")
def reused(make_module_stack):
    return make_module_stack(start=False)


@pytest.fixture
def own(reused):
    return reused if reused.process and reused.process.poll() is None else reused.start()


def test_ctrl_c_during_the_first_start_spoils_nothing(reused):
    reused.launch()
    until((reused.data_dir / "postgres.new" / "PG_VERSION").exists, timeout=240)
    family = descendants(reused)
    assert reused.stop(signal.SIGINT) == 0
    assert not alive(family)
    assert_works(reused.start())


def test_kill_9_leaves_nothing_running_and_loses_nothing(own):
    kept = assert_works(own)
    family = descendants(own)
    own.stop(signal.SIGKILL)
    until(lambda: not alive(family))
    assert own.start().trace(kept)["events"] == 1


def test_a_start_clears_away_children_whose_guards_were_killed_too(own):
    family = descendants(own)
    postgres = psutil.Process(own.pid_of("postgres"))
    for child in DataFolder(own.data_dir).recorded()["children"].values():
        os.kill(child["group"], signal.SIGKILL)
    own.stop(signal.SIGKILL)
    assert alive([postgres])

    assert_works(own.start())
    assert not alive(family)


def test_it_starts_after_a_crash_of_the_machine(own):
    kept = assert_works(own)
    family = descendants(own)
    for send in (psutil.Process.suspend, psutil.Process.kill):
        for process in [psutil.Process(own.process.pid), *family]:
            with suppress(psutil.NoSuchProcess):
                send(process)
    own.process.wait()
    assert (own.data_dir / "postgres" / "postmaster.pid").exists()

    assert own.start().trace(kept)["events"] == 1


def test_ctrl_c_leaves_nothing_running(own):
    family = descendants(own)
    os.killpg(own.process.pid, signal.SIGINT)  # A terminal signals the whole group.
    assert own.process.wait(60) == 0
    assert not alive(family)
    assert "Traceback" not in own.output
    assert "needs the database" in own.manage("changepassword", "admin", check=False).stderr


def test_it_ends_only_what_it_started_and_needs_no_temporary_file(reused, monkeypatch):
    reused.stop()
    monkeypatch.setattr(reused, "command", ("sh", "-c", 'sleep 600 & exec "$@"', "sh", *reused.command))
    monkeypatch.setitem(reused.environ, "TMPDIR", str(reused.scratch))
    [inherited] = [process for process in descendants(reused.start()) if process.name() == "sleep"]
    try:
        [folder] = reused.scratch.glob("pymp-*")
        for path in folder.iterdir():
            path.unlink()
        pid = reused.pid_of("scheduler")
        os.kill(pid, signal.SIGKILL)
        until(lambda: reused.pid_of("scheduler") != pid)
        family = descendants(reused)
        assert reused.stop() == 0
        assert alive(family) == [inherited]
    finally:
        with suppress(psutil.NoSuchProcess):
            inherited.kill()
