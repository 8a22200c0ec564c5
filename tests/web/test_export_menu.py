"""The Export menu in a real browser, on a real stack."""

import json

from playwright.sync_api import expect

from tests.support.events import failing_calls, message, new_id


def test_the_menu_stays_open_while_the_trace_moves_and_downloads_each_file(stack, page):
    trace = new_id()
    stack.send(*failing_calls(trace))
    page.goto(f"/traces/{trace}/")
    page.get_by_text("Export", exact=True).press("Enter")
    stack.send(message(trace, "Still going round."))
    expect(page.locator("#live")).to_contain_text("Still going round.")
    files = []
    for name in ("Graph and cycles", "Replay fixture", "Regression test"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        files.append(download.value.path().read_text())
    graph, fixture, test = files
    assert json.loads(graph)["trace_id"] == trace
    assert len(json.loads(fixture)["steps"]) == 9
    assert f"TRACE_ID = {trace!r}" in test
