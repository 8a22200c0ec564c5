"""The board in a real browser: rows that stay still, and what it says when it cannot see."""

import os
import signal
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect

from tests.support.browser import logged_in_page
from tests.support.events import end, failing_calls, model_call, new_id


@pytest.fixture(scope="module")
def stack(make_module_stack):
    """These tests freeze its processes."""
    return make_module_stack()


@contextmanager
def frozen(stack, child):
    parent = psutil.Process(stack.pid_of(child))
    processes = [parent, *parent.children(recursive=True)]
    try:
        for process in processes:
            os.kill(process.pid, signal.SIGSTOP)
        yield
    finally:
        for process in processes:
            os.kill(process.pid, signal.SIGCONT)


def row_of(page, trace_id):
    return page.locator(f'[data-trace-id="{trace_id}"]')


def order(page):
    return page.locator("#trouble [data-trace-id]").evaluate_all("rows => rows.map(row => row.dataset.traceId)")


def loop(stack, workflow, cost):
    trace = new_id()
    stack.send(*failing_calls(trace, workflow=workflow), model_call(trace, cost_usd=cost))
    return trace


@pytest.mark.parametrize("hold", ["pointer", "focus", "selection"])
def test_a_row_neither_moves_nor_vanishes_while_it_is_held(stack, page, hold):
    workflow = new_id("workflow")
    above, held = loop(stack, workflow, 2), loop(stack, workflow, 1)
    page.goto(f"/?workflow={workflow}")
    row = row_of(page, held)
    for trace in (above, held):
        expect(row_of(page, trace)).to_contain_text("Looping")
    if hold == "pointer":
        row.hover()
    elif hold == "focus":
        row.get_by_role("link").focus()
    else:
        row.get_by_role("checkbox").check()
        page.mouse.move(0, 0)
        page.evaluate("document.activeElement.blur()")
    expect(page.locator(".held")).to_be_visible()
    top = row.bounding_box()["y"]

    worst, capped = loop(stack, workflow, 9), new_id()
    stack.send(end(above, "halted"), end(held, "halted"), end(capped, "cap_hit", workflow=workflow))
    expect(row_of(page, capped)).to_be_attached()
    expect(row_of(page, worst)).to_contain_text("Looping")
    expect(row).to_contain_text("Halted")
    assert order(page) == [above, held, worst]
    assert row.bounding_box()["y"] == pytest.approx(top, abs=1.5)

    if hold == "selection":
        page.reload()
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur()")
    expect(page.locator("#trouble [data-trace-id]")).to_have_count(1)


def test_a_search_lives_in_the_address_and_typing_survives_a_refresh(stack, page):
    workflow = new_id("workflow")
    trace = loop(stack, workflow, 1)
    page.reload()
    page.keyboard.press("/")
    page.keyboard.type(workflow)
    expect(row_of(page, loop(stack, "elsewhere", 1))).to_contain_text("Looping")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{stack.url}/?q={workflow}")
    expect(page.locator("[data-trace-id]")).to_have_count(1)
    expect(row_of(page, trace)).to_be_visible()


def test_two_operators_who_halt_one_trace_see_one_halt(stack, page, browser):
    workflow = new_id("workflow")
    trace = loop(stack, workflow, 1)
    with logged_in_page(browser, stack) as other:
        for tab in (page, other):
            tab.goto(f"/?workflow={workflow}")
            row_of(tab, trace).get_by_role("button", name="Halt").click()
        for tab, reason in ((page, "first"), (other, "second")):
            tab.get_by_role("dialog").get_by_label("Reason").fill(reason)
            tab.get_by_role("dialog").get_by_role("button", name="Halt").click()
            expect(tab.get_by_role("dialog")).to_be_hidden()
            expect(row_of(tab, trace)).to_contain_text("Halt requested")
    assert [command["text"] for command in stack.poll(traces=[trace])["commands"]] == ["first"]


@pytest.mark.parametrize("child", ["worker", "broker"])
def test_it_says_that_it_is_blind_and_catches_up_by_itself(stack, page, child):
    workflow = new_id("workflow")
    page.goto(f"/?workflow={workflow}")
    with frozen(stack, child):
        expect(page.locator("#blind")).to_contain_text("blind")
        trace = loop(stack, workflow, 1)
        expect(page.locator("#trouble")).to_contain_text("Unknown")
    expect(row_of(page, trace)).to_contain_text("Looping")
    expect(page.locator("#blind")).to_be_hidden()
    page.errors.clear()  # A socket may have been refused meanwhile.


def test_a_socket_that_goes_silent_is_noticed_and_replaced(stack, page):
    is_cut = False

    def relay(socket):
        server = socket.connect_to_server()
        server.on_message(lambda frame: None if is_cut else socket.send(frame))

    page.route_web_socket("**/live", relay)
    page.reload()
    expect(page.locator("#connection")).to_have_text("Live")
    is_cut = True
    expect(page.locator("#unlinked")).to_be_visible()
    is_cut = False
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.locator("#unlinked")).to_be_hidden()


def test_a_socket_that_beats_but_brings_no_board_is_not_called_live(stack, page):
    is_cut = False

    def relay(socket):
        server = socket.connect_to_server()
        server.on_message(lambda frame: None if is_cut and isinstance(frame, bytes) else socket.send(frame))

    workflow = new_id("workflow")
    page.route_web_socket("**/live", relay)
    page.goto(f"/?workflow={workflow}")
    expect(page.locator("#connection")).to_have_text("Live")
    is_cut = True
    expect(row_of(page, loop(stack, workflow, 1))).to_contain_text("Looping")
    is_cut = False
    expect(page.locator("#connection")).to_have_text("Live")


def test_it_says_when_the_server_does_not_answer(stack, page):
    expect(page.locator("#connection")).to_have_text("Live")
    with frozen(stack, "web"):
        expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#offline")).to_be_hidden()
    expect(page.locator("#connection")).to_have_text("Live")


def test_times_are_in_the_viewers_zone(stack, browser):
    trace = new_id()
    stack.send(model_call(trace, ts="2020-01-01T00:00:00Z"))
    with logged_in_page(browser, stack, timezone_id="Asia/Tokyo") as page:
        page.goto(f"/traces/{trace}/")
        expect(page.locator("#steps")).to_contain_text("09:00:00")
