from playwright.sync_api import expect

from tests.support.events import failing_calls, message, model_call, new_id


def laps(trace_id, count):
    return [event for call in failing_calls(trace_id, count) for event in (model_call(trace_id), call)]


def test_an_arrow_filters_the_steps_by_click_and_by_keyboard(page, stack):
    trace_id, scripts = new_id(), []
    page.on("request", lambda request: scripts.append(request.url))
    stack.send(message(trace_id, to="cashier"), *failing_calls(trace_id, 6))
    page.goto(f"/traces/{trace_id}/")
    page.get_by_role("link", name="charge → charge: 5").locator("rect").click()
    expect(page.locator("#steps li.tool")).to_have_count(5)
    stack.send(*failing_calls(trace_id, 1))
    expect(page.locator("#steps li.tool")).to_have_count(6)

    page.get_by_role("link", name="assistant → cashier: 1").focus()
    stack.send(*failing_calls(trace_id, 1))
    expect(page.get_by_role("link", name="charge → charge: 7")).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator("#edge-filter")).to_contain_text("assistant → cashier")
    expect(page.locator("#steps li")).to_have_count(1)
    page.get_by_role("link", name="Show all steps").click()
    expect(page.locator("#steps .fold")).to_contain_text("This step × 8")
    assert not [url for url in scripts if "plotly" in url]


def test_the_chart_marks_the_onset_and_keeps_a_zoom_as_it_grows(page, stack):
    trace_id = new_id()
    stack.send(*laps(trace_id, 10))
    page.goto(f"/traces/{trace_id}/")
    page.locator("#chart").scroll_into_view_if_needed()
    expect(page.locator("#plot")).to_contain_text("Loop begins")
    page.locator("#chart").scroll_into_view_if_needed()
    area = page.locator("#plot .nsewdrag").first.bounding_box()
    page.mouse.move(area["x"] + 100, area["y"] + 30)
    page.mouse.down()
    page.mouse.move(area["x"] + 300, area["y"] + 30, steps=4)
    page.mouse.up()
    page.wait_for_function("() => plot.layout.xaxis.autorange === false")
    zoom = page.evaluate("plot.layout.xaxis.range")
    stack.send(*laps(trace_id, 5))
    page.wait_for_function("() => plot.data[0].x.length === 15")
    light = page.evaluate("plot.layout.font.color")
    page.emulate_media(color_scheme="dark")
    page.wait_for_function("light => plot.layout.font.color !== light", arg=light)
    assert page.evaluate("plot.layout.xaxis.range") == zoom
