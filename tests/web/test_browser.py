"""The pages in a real browser, on a real stack."""

import gzip

import pytest
from playwright.sync_api import expect

from tests.support.browser import logged_in_page
from tests.support.events import AWKWARD_IDS, end, failing_calls, message, model_call, new_id
from tests.support.waiting import until


@pytest.fixture(scope="module")
def stack(make_module_stack):
    """A board with only these tests' traces on it."""
    return make_module_stack()


def row_of(page, trace_id):
    return page.locator(f'[data-trace-id="{trace_id}"]')


def confirm_halt(page, reason=""):
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill(reason)
    dialog.get_by_role("button", name="Halt").click()
    expect(dialog).to_be_hidden()


def test_the_board_follows_a_loop_and_its_halt_with_no_reload(stack, page):
    trace = new_id()
    page.evaluate("window.neverReloaded = true")
    expect(page.locator("#connection")).to_have_text("Live")
    stack.send(message(trace, workflow="refunds"), *failing_calls(trace))
    row = row_of(page, trace)
    expect(row).to_contain_text("Looping")
    expect(row).to_contain_text("charge")

    row.get_by_role("button", name="Halt").click()
    page.get_by_role("button", name="Cancel").click()
    assert stack.trace(trace)["halt"] is None
    row.get_by_role("button", name="Halt").click()
    confirm_halt(page, "payments are down")
    expect(row).to_contain_text("Halt requested")

    [command] = stack.poll(traces=[trace])["commands"]
    assert command["text"] == "payments are down"
    stack.poll(traces=[trace], seen=[command["id"]])
    expect(row).to_contain_text("Halt delivered")
    expect(row).not_to_contain_text("Halted")

    stack.send(end(trace, "halted"))
    expect(row).to_contain_text("Halted")
    expect(row).to_contain_text("Stopped")
    assert page.evaluate("window.neverReloaded")


def test_the_socket_carries_the_board_and_to_other_pages_a_notice(stack, page):
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))

    def arrives(kind, text):
        read = gzip.decompress if kind is bytes else str
        until(lambda: page.wait_for_timeout(50) or any(text in read(f) for f in frames if isinstance(f, kind)))

    trace = new_id()
    page.goto(f"/?q={trace}")
    stack.send(*failing_calls(trace))
    arrives(bytes, b"calls to charge failed")

    page.goto(f"/traces/{trace}/")
    expect(page.locator("#connection")).to_have_text("Live")
    stack.act(trace, "halt")
    arrives(str, '"urgent": true')


def test_the_worst_comes_first(stack, page):
    healthy, cheap, dear = new_id("healthy"), new_id("cheap"), new_id("dear")
    stack.send(model_call(healthy, cost_usd=99), model_call(cheap, cost_usd=1), model_call(dear, cost_usd=5))
    stack.send(*failing_calls(cheap), *failing_calls(dear))
    expect(row_of(page, cheap)).to_contain_text("Looping")
    expect(row_of(page, dear)).to_contain_text("Looping")
    expect(row_of(page, healthy)).not_to_be_attached()
    page.locator("#healthy summary").click()
    expect(row_of(page, healthy)).to_be_visible()
    order = page.locator("[data-trace-id]").evaluate_all("rows => rows.map(row => row.dataset.traceId)")
    assert order.index(dear) < order.index(cheap) < order.index(healthy)


def test_the_trace_page_shows_steps_and_the_stuck_cycle_as_they_come(stack, page):
    trace = new_id()
    stack.send(message(trace, "Plan the work. " * 40, agent="planner", to="coder"), model_call(trace, model="ours"))
    page.goto(f"/traces/{trace}/")
    expect(page.locator("#totals")).to_contain_text("unpriced")
    page.locator("#event-0 summary").click()
    turns = [("planner", "coder", "Thank you so much!"), ("coder", "planner", "You are most welcome!")] * 8
    stack.send(*(message(trace, text, agent=agent, to=to) for agent, to, text in turns))
    expect(page.locator("#event-17")).to_contain_text("You are most welcome!")
    expect(page.locator("#graph .edge.stuck")).to_have_count(2)
    expect(page.locator("#event-0 .text")).to_be_visible()

    page.get_by_role("button", name="Halt").click()
    confirm_halt(page)
    expect(page.locator("#halt")).to_contain_text("not confirmed")
    stack.send(end(trace, "halted"))
    expect(page.locator("#halt")).to_contain_text("confirmed by the agent")


def test_the_link_of_any_id_opens_its_trace(stack, page):
    stack.send(*(message(trace_id, f"number {n}.", workflow="awkward") for n, trace_id in enumerate(AWKWARD_IDS)))
    opened = set()
    for number in range(len(AWKWARD_IDS)):
        page.goto("/traces/?workflow=awkward")
        page.locator("[data-trace-id] a").nth(number).click()
        opened.add(page.locator("#event-0 .text").inner_text())
    assert len(opened) == len(AWKWARD_IDS)


def test_a_link_survives_the_login(stack, browser):
    stack.send(message("x/../y", "found me"))
    with browser.new_page() as page:
        page.goto(f"{stack.url}/traces/x%2F..%2Fy/")
        page.fill("[name=username]", "admin")
        page.fill("[name=password]", stack.password)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#steps")).to_contain_text("found me")


def test_agent_text_stays_text(stack, page):
    markup = '"><img src=x class=injected><script>document.title="run"</script>'
    trace = new_id() + markup
    described = dict.fromkeys(("workflow", "version", "environment", "session_id", "framework", "agent"), markup)
    stack.send(
        {"trace_id": trace, "kind": "start", "metadata": {markup: markup}, "parent_trace_id": markup, **described},
        message(trace, markup, to=markup),
        model_call(trace, model=markup),
        *failing_calls(trace, tool=markup, agent=markup, args=markup, error=markup),
        client={"id": markup, "host": markup},
    )
    row = page.locator("li.row.danger", has_text=markup)
    row.get_by_role("button", name="Halt").click()
    confirm_halt(page, markup)
    assert page.locator(".injected").count() == 0
    row.get_by_role("link").click()
    expect(page.locator("#halt")).to_contain_text(markup)
    assert page.locator(".injected").count() == 0


def test_a_key_works_from_its_creation_until_it_is_revoked(stack, page):
    page.goto("/keys/")
    page.get_by_label("Name").fill("laptop")
    page.get_by_role("button", name="Create key").click()
    secret = page.locator("#secret").inner_text()
    assert stack.request("POST", "/api/v1/events", key=secret, json={"events": []}).status == 200

    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("row", name="laptop").get_by_role("button", name="Revoke").click()
    expect(page.get_by_role("status")).to_contain_text("revoked")
    assert stack.request("POST", "/api/v1/events", key=secret, json={"events": []}).status == 401


def test_the_api_docs_load_from_this_server_alone(stack, page):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto("/api/v1/docs")
    expect(page.locator('[data-path="/api/v1/traces/{trace_id}/halt"]')).to_be_visible()
    assert all(url.startswith((stack.url, "data:")) for url in fetched)


def test_the_demo_fills_the_board_and_its_loops_stop_when_halted(browser, make_stack):
    demo = make_stack("--demo")
    with logged_in_page(browser, demo) as page:
        live_loops = page.locator("li.row.danger:not([data-trace-id^='demo-past-'])")
        trace = live_loops.first.get_attribute("data-trace-id")
        expect(row_of(page, trace)).to_contain_text("demo")
        row_of(page, trace).get_by_role("button", name="Halt").click()
        confirm_halt(page)
        expect(row_of(page, trace)).to_contain_text("Halted")

        demo.send(message("real", environment="production"))
        page.goto("/traces/")
        page.once("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Remove demo traces").click()
        expect(page.get_by_role("status").filter(has_text="Removed")).to_be_visible()
    assert demo.trace(trace) is None
    assert demo.trace("real")["events"] == 1
