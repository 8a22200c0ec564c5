"""From a limit typed in the browser to the board, on a real stack and the real clock."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from playwright.sync_api import expect

from tests.support.events import end, message, new_id
from tests.support.waiting import until


def set_limit(page, workflow, label, limit):
    page.goto(f"/workflows/settings/?name={workflow}")
    page.get_by_label(label).fill(limit)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("status")).to_contain_text("Saved")


def test_a_hang_shows_and_recovers(stack, page):
    trace, workflow = new_id(), new_id("workflow")
    call = {"trace_id": trace, "workflow": workflow, "tool": "fetch", "call_id": "1"}
    stack.send({**call, "kind": "wait", "on": "tool"})
    set_limit(page, workflow, "Tool call", "1 s")
    page.goto(f"/traces/{trace}/")
    expect(page.locator("h1")).to_contain_text("Hung")
    found = stack.trace(trace)
    assert (found["activity"], found["findings"][0]["kind"]) == ("hung", "hung_call")
    assert datetime.fromisoformat(found["activity_since"]) == datetime.fromisoformat(found["last_event_at"])
    page.locator(".evidence a").click()
    expect(page.locator(":target")).to_contain_text("fetch")
    stack.send({**call, "kind": "tool", "result": "at last"})
    expect(page.locator("h1")).to_contain_text("Recovered")
    stack.send(end(trace))


def test_a_held_poll_keeps_its_traces_alive_past_the_limit(stack, page):
    sent, listed, dead, workflow = new_id(), new_id(), new_id(), new_id("workflow")
    client = {"id": new_id("client")}
    stack.send(message(sent, workflow=workflow), client=client)
    stack.send(message(listed, workflow=workflow), message(dead, workflow=workflow))
    set_limit(page, workflow, "Heartbeat", "15 s")
    with ThreadPoolExecutor() as threads:
        threads.submit(stack.poll, traces=[listed], client=client, wait=55)
        stack.poll(traces=[dead], wait=2)
        stack.poll(traces=[dead])
        until(lambda: stack.trace(dead)["activity"] == "lost", timeout=50)
        activities = [stack.trace(trace)["activity"] for trace in (sent, listed)]
        stack.act(listed, "halt")  # Ends the poll.
    assert activities == ["active", "active"]
    stack.send(end(sent), end(listed), end(dead))
