from datetime import datetime

from playwright.sync_api import expect

LINES = ("Thank you! Let me know if you need anything else.", "You are welcome! Please tell me if I can help further.")


def test_an_operator_sees_two_autogen_agents_loop_and_halts_them(page, stack, launch):
    page.goto(stack.url + "/")
    page.evaluate("window.neverReloaded = true")
    # AutoGen recurses once per message, so a quicker model would overflow its stack before a slow machine can click.
    program = launch("classic", "endless_pair.py", model=lambda call: LINES[call.number % 2], delay=0.4)
    trace_id = program.trace_id()

    row = page.locator(f'[data-trace-id="{trace_id}"]')
    expect(row).to_contain_text("Looping", timeout=60_000)
    row.get_by_role("button", name="Halt", exact=True).click()
    page.get_by_role("dialog").get_by_role("button", name="Halt", exact=True).click()

    assert program.finish() == {"halted": trace_id}
    expect(row).to_contain_text("Halted", timeout=30_000)
    assert page.evaluate("window.neverReloaded")
    trace = stack.trace(trace_id)
    assert trace["status"] == "halted"
    delivered_at = datetime.fromisoformat(trace["halt"]["delivered_at"]).timestamp()
    assert [call.number for call in program.model.calls if call.started_at > delivered_at] == []
    assert (trace["llm_calls"], trace["input_tokens"]) == (len(program.model.calls), program.model.input_tokens)
