"""Every page, filled with trouble and with markup in every field that an agent supplies."""

from urllib.parse import quote, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.browser import axe_violations, logged_in_page
from tests.support.destinations import Receiver
from tests.support.events import end, failing_calls, message, model_call, new_id
from tests.support.waiting import until

MARKUP = '"><img src=x class=injected>'
ENVIRONMENT = MARKUP + "w" * 30  # Wider than a phone.


@pytest.fixture(scope="module")
def workflow(stack):
    workflow = new_id(MARKUP)
    described = dict.fromkeys(("version", "environment", "session_id", "framework", "agent"), MARKUP)
    described["environment"] = ENVIRONMENT
    for ending in ("running", "paused", "halting", "halted", "cap_hit"):
        trace = f"{ending} {workflow}"
        stack.send(
            {"trace_id": trace, "kind": "start", "workflow": workflow, "metadata": {MARKUP: MARKUP}, **described},
            message(trace, MARKUP, to=MARKUP),
            *(
                e
                for call in failing_calls(trace, tool=MARKUP, args=MARKUP, error=MARKUP)
                for e in (model_call(trace), call)
            ),
            client={"id": MARKUP, "host": MARKUP, "pid": 7},
        )
        until(lambda trace=trace: stack.trace(trace)["findings"])
        if action := {"paused": "pause", "halting": "halt", "halted": "halt"}.get(ending):
            stack.act(trace, action, reason=MARKUP)
        if ending in ("halted", "cap_hit"):
            stack.send(end(trace, ending, error=MARKUP))
    yield workflow
    for block in stack.request("GET", "/api/v1/blocks", key=stack.operator_key).json()["items"]:
        stack.request("POST", f"/api/v1/blocks/{block['id']}/lift", key=stack.operator_key)


@pytest.fixture(scope="module")
def operations(stack, browser, workflow):
    """The paths of a destination that has failed, a rule with a backtest, a fleet incident and a checklist."""
    with logged_in_page(browser, stack) as page, Receiver() as receiver:
        receiver.usual = 404
        page.goto("/alerts/add/?kind=slack")
        page.get_by_label("Name", exact=True).fill(MARKUP)
        page.get_by_label("Webhook URL").fill(receiver.url)
        page.get_by_label("Workflows").fill(f"no {MARKUP}")
        page.get_by_role("button", name="Save").click()
        page.get_by_role("button", name="Send a test").click()
        expect(page.locator(".destinations")).to_contain_text("It answered 404")
        destination = page.get_by_role("link", name="Edit").get_attribute("href")

        page.goto("/rules/new/")
        page.fill("[name=workflow]", workflow)
        page.fill("[name=environment]", ENVIRONMENT)
        page.fill("[name=text]", MARKUP)
        page.get_by_role("button", name="Create in dry run").click()
        page.get_by_role("button", name="Run a backtest").click()
        page.get_by_role("button", name="Start").click()
        expect(page.locator("#hits table")).to_be_visible()
        rule = urlsplit(page.url).path

        page.goto(f"/workflows/settings/?name={quote(workflow)}")
        page.fill("[name=spend_limit]", "1")
        page.press("[name=spend_limit]", "Enter")
        described = {"workflow": workflow, "environment": ENVIRONMENT, "version": MARKUP}
        stack.send(model_call(f"running {workflow}", cost_usd=5, **described))

        def fleet_incident():
            page.goto(f"/incidents/?workflow={quote(workflow)}")
            return page.locator("main a", has_text="spend limit").evaluate_all(
                "links => links.map(link => link.pathname)"
            )

        checklist = f"/fixes/?{urlencode(described)}"
        paths = [destination, "/alerts/add/?kind=email", rule, f"{rule}edit/", "/fixes/", checklist]
        paths += [f"{checklist}&show=runs", until(fleet_incident, timeout=120)[0]]
    yield paths
    with logged_in_page(browser, stack) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        for path, button in (("/alerts/", "Remove"), (rule, "Delete")):
            page.goto(path)
            with page.expect_navigation():
                page.get_by_role("button", name=button).click()
        page.errors.clear()  # The rule's page may ask for an update just as the rule goes.


def check(page):
    assert axe_violations(page) == []
    assert page.locator(".injected").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), f"{page.url} scrolls sideways"


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_page_passes_axe_fits_the_screen_and_keeps_markup_as_text(page, workflow, operations, scheme, width):
    page.emulate_media(color_scheme=scheme)
    page.set_viewport_size({"width": width, "height": 900})
    menu = page.locator("header a").evaluate_all("links => links.map(link => link.pathname)")
    page.get_by_role("searchbox").fill(workflow)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("[data-trace-id]")).to_have_count(5)
    check(page)
    traces = page.locator("[data-trace-id] a").evaluate_all("links => links.map(link => link.pathname)")
    page.locator("#trouble").get_by_role("button", name="Halt", exact=True).first.click()
    check(page)

    page.goto("/reports/")
    expect(page.get_by_role("figure", name="Token burn")).to_be_visible()
    check(page)

    page.goto("/incidents/")
    incident = page.locator("main a[href^='/incidents/']", has_text=MARKUP).first.get_attribute("href")
    others = [
        incident,
        f"/halt/bulk/?incident={incident.split('/')[2]}",
        f"/workflows/settings/?name={quote(workflow)}",
        f"/incidents/{incident.split('/')[2]}/cause/",
    ]
    page.goto(others[1])
    page.get_by_role("combobox").first.select_option(index=1)
    if scheme == "dark":  # The last to need these traces running.
        page.get_by_role("button", name="Halt").click()
        page.wait_for_url("**/halts/*/")
        check(page)
    for path in dict.fromkeys([*menu, *traces, *others, *operations]):
        if not path.startswith("/api/"):  # Swagger's page is not ours.
            assert page.goto(path).status == 200, path
            check(page)
