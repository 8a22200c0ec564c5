import asyncio
import contextlib
import pickle
import threading
import time

import pytest

import loopwatch_sdk as loopwatch
from loopwatch_sdk import _control


def test_a_halt_passes_retries_runs_cleanup_and_leaves_as_an_ordinary_exception(server):
    reached = []
    with pytest.raises(Exception, match="too dear") as raised, loopwatch.trace("loop") as run:
        server.command(run.trace_id, "halt", "too dear")
        try:
            with contextlib.suppress(Exception):
                run.checkpoint()
            reached.append("retry")
        finally:
            reached.append("cleanup")

    halt = pickle.loads(pickle.dumps(raised.value))
    assert (type(halt), halt.reason, halt.trace_id) == (loopwatch.Halted, "too dear", run.trace_id)
    assert reached == ["cleanup"]
    assert server.of("end")[0]["status"] == "halted"


def test_a_swallowed_halt_still_refuses_tools_and_ends_the_run(server):
    started = []
    with pytest.raises(loopwatch.Halted), loopwatch.trace("stubborn") as run:
        server.command(run.trace_id, "halt")
        for attempt in range(3):
            with contextlib.suppress(BaseException):
                loopwatch.tool(started.append)(attempt)

    assert started == []


def test_ctrl_c_outranks_a_halt(server):
    with pytest.raises(KeyboardInterrupt), loopwatch.trace("loop") as run:
        server.command(run.trace_id, "halt")
        raise KeyboardInterrupt

    assert server.of("end")[0]["status"] == "halted"


def test_a_parents_halt_stops_its_child_and_cannot_be_caught_between_them(server):
    reached = []
    with pytest.raises(loopwatch.Halted), loopwatch.trace("parent") as parent:
        with contextlib.suppress(Exception), loopwatch.trace("child") as child:
            server.command(parent.trace_id, "halt")
            child.checkpoint()
        reached.append("after the child")

    assert reached == []
    assert [end["status"] for end in server.of("end")] == ["halted", "halted"]


def test_a_childs_halt_spares_its_parent(server):
    with loopwatch.trace("parent"), pytest.raises(loopwatch.Halted), loopwatch.trace("child") as child:
        server.command(child.trace_id, "halt")

    assert [end["status"] for end in server.of("end")] == ["halted", "completed"]


def test_a_retry_under_a_halted_id_never_starts(server):
    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id="job-1"):
        server.command("job-1", "halt")
    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id="job-1"):
        pytest.fail("It started.")


def test_an_id_halted_in_another_process_is_asked_about_during_the_open_poll(server, monkeypatch):
    monkeypatch.setattr(_control, "WAIT_SECONDS", 60)
    server.events.append({"trace_id": "job-1", "kind": "end"})
    server.command("job-1", "halt", wait=False)
    loopwatch.init()
    server.until(lambda: server.polls)

    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id="job-1") as run:
        server.until(run.checkpoint)


def test_a_pause_holds_until_resume(server):
    with loopwatch.trace("slow") as run:
        pause = server.command(run.trace_id, "pause")
        thread = threading.Thread(target=run.checkpoint, daemon=True)
        thread.start()
        thread.join(0.3)
        assert thread.is_alive()
        server.command(run.trace_id, "resume")
        thread.join(30)
        assert not thread.is_alive()

    assert pause not in server.polls[-1]["seen"]


def test_a_pause_leaves_the_event_loop_free_and_a_halt_ends_it(server):
    async def main():
        async with loopwatch.trace("slow") as run:
            server.command(run.trace_id, "pause")
            run.message("A sync call does not hold.")
            held = asyncio.create_task(run.acheckpoint())
            await asyncio.sleep(0.2)
            assert not held.done()
            server.command(run.trace_id, "halt", "enough")
            await held

    with pytest.raises(loopwatch.Halted, match="enough"):
        asyncio.run(main())


def test_guidance_is_given_once(server):
    with loopwatch.trace("lost") as run:
        server.command(run.trace_id, "steer", "Try the archive.")
        server.command(run.trace_id, "steer", "Then stop.")
        assert (run.guidance(), run.guidance()) == (["Try the archive.", "Then stop."], [])


def test_only_commands_in_force_for_live_runs_stay_listed(server, monkeypatch):
    monkeypatch.setattr(_control, "_LINGER_SECONDS", 0)
    with pytest.raises(loopwatch.Halted), loopwatch.trace("over") as over:
        server.command(over.trace_id, "halt")
    with pytest.raises(loopwatch.Halted), loopwatch.trace("live") as run:
        halt = server.command(run.trace_id, "halt")
        server.command(run.trace_id, "steer", "One.", wait=True)
        server.commands.pop()
        steer = server.command(run.trace_id, "steer", "Two.")
        seen = server.polls[-1]["seen"]

    assert halt in seen and steer in seen
    assert server.commands[0]["id"] not in seen


def test_an_unknown_command_is_neither_confirmed_nor_polled_for_in_a_tight_loop(server):
    with loopwatch.trace("old") as run:
        unknown = server.command(run.trace_id, "rewind", wait=False)
        began = time.monotonic()
        server.until(lambda: len(server.polls) >= 2)
        time.sleep(0.3)
        assert len(server.polls) <= 3 + time.monotonic() - began
        assert all(unknown not in poll["seen"] for poll in server.polls)


@pytest.mark.parametrize("trace_id", [None, "job-1"])
def test_a_halt_reaches_a_run_that_the_open_poll_does_not_cover(server, monkeypatch, trace_id):
    monkeypatch.setattr(_control, "WAIT_SECONDS", 60)
    loopwatch.init()
    server.until(lambda: server.polls)

    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id=trace_id) as run:
        server.events.append({"trace_id": run.trace_id, "kind": "end"})
        server.until(lambda: any(poll["wait"] and run.trace_id in poll["traces"] for poll in server.polls))
        server.command(run.trace_id, "halt")


@pytest.mark.parametrize("change", [{"workflow": "other"}, {"key": "another-key"}])
def test_a_second_init_remembers_halts(server, change):
    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id="job-1"):
        server.command("job-1", "halt")
    server.commands.clear()
    loopwatch.init(**change)

    with pytest.raises(loopwatch.Halted), loopwatch.trace("job", trace_id="job-1"):
        pytest.fail("It started.")
