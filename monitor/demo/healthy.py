"""Runs that do their job, among them the kinds that a careless detector takes for loops."""

from monitor.demo.actor import Actor


def answer_a_question(actor: Actor) -> None:
    order = actor.random.randint(41_000, 49_999)
    actor.hear("support", f"Where is order {order}? It was due on Monday.")
    actor.call("support", "get_order", {"order": order}, {"state": "shipped", "parcel": f"PX{order * 7}"})
    actor.call("support", "track_parcel", {"parcel": f"PX{order * 7}"}, "Held at the depot: no house number given.")
    actor.say("support", "user", "The carrier is missing your house number. Could you give it to me?")
    actor.run.wait(on="human", agent="support")
    actor.idle(actor.random.randint(10, 30))
    actor.hear("support", f"It is number {actor.random.randint(2, 90)}.")
    actor.call("support", "update_address", {"order": order}, {"saved": True, "next_attempt": "tomorrow"})
    actor.say("support", "user", "Thank you. The carrier will try again tomorrow.")


def poll_a_job(actor: Actor) -> None:
    job = f"export-{actor.random.randint(100, 999)}"
    actor.call("operator", "start_export", {"table": "orders"}, {"job": job, "state": "queued"})
    for _ in range(actor.random.randint(4, 7)):
        actor.idle(15)
        actor.call("operator", "job_status", {"job": job}, {"state": "running"})
    actor.call("operator", "job_status", {"job": job}, {"state": "done", "rows": actor.random.randint(10_000, 90_000)})
    actor.say("operator", "user", "The export has finished and is ready to download.")


def write_and_edit(actor: Actor) -> None:
    rounds = [
        (
            "This release has many improvements to search, and some fixes.",
            "Too vague. Name the change that a reader will notice first.",
        ),
        (
            "Search now forgives typing mistakes and answers in half the time.",
            "Better. The CSV export changed too, and that breaks old scripts: warn about it.",
        ),
        (
            "Search is twice as fast and forgives typos. Note: exported CSV files now begin with a header row.",
            "Nearly there. Tell people what to do about the header.",
        ),
        (
            "Faster, typo-proof search. CSV exports gain a header row; pass --no-header to keep the old form.",
            "Approved for publication.",
        ),
    ]
    actor.hear("writer", "Write the release note for this week.")
    for draft, verdict in rounds:
        actor.say("writer", "editor", draft)
        actor.say("editor", "writer", verdict)


def work_through_a_batch(actor: Actor) -> None:
    first = actor.random.randint(2_000, 8_000)
    for invoice in range(first, first + actor.random.randint(8, 16)):
        amount = round(actor.random.uniform(40, 4_000), 2)
        actor.call("clerk", "read_invoice", {"invoice": invoice}, {"invoice": invoice, "amount": amount})
        actor.call("clerk", "post_entry", {"invoice": invoice, "amount": amount}, {"posted": True})
    actor.say("clerk", "user", "Every invoice in the batch is posted.")


def ship_a_feature(actor: Actor) -> None:
    actor.hear("planner", "Let people sort the orders page by total.")
    actor.say("planner", "coder", "Please make the Total heading a link that sorts the table.")
    actor.call("coder", "edit_file", {"path": "orders/table.py"}, f"{actor.random.randint(6, 40)} lines added")
    actor.call("coder", "run_tests", {}, "42 passed")
    actor.say("coder", "planner", "Sorting works in both directions, and the tests pass.")
    actor.say("planner", "user", "The orders page can now be sorted by total.")


def refund_an_order(actor: Actor) -> None:
    order, paid = actor.random.randint(41_000, 49_999), round(actor.random.uniform(9, 240), 2)
    actor.hear("cashier", f"Refund the cracked teapot on order {order}.")
    actor.call("cashier", "get_order", {"order": order}, {"item": "teapot", "paid": paid})
    actor.call("cashier", "issue_refund", {"order": order, "amount": paid}, {"refund": f"RF{order * 3}"})
    actor.say("cashier", "user", "The money is on its way back, and should arrive within three days.")


def find_a_policy(actor: Actor) -> None:
    actor.hear("researcher", "How many days of holiday can I carry over?")
    actor.call("researcher", "search_handbook", {"query": "carry over holiday"}, ["4.2 Unused leave"])
    actor.call("researcher", "read_section", {"section": "4.2"}, "Up to five days move to the next year.")
    actor.say("researcher", "user", "Five at most, says section 4.2 of the handbook.")


def route_a_ticket(actor: Actor) -> None:
    invoice = actor.random.randint(2_000, 8_000)
    actor.hear("triage", f"Invoice {invoice} shows our old company name.")
    actor.hand_off("triage", "billing", "The customer needs a corrected invoice.")
    actor.call("billing", "reissue_invoice", {"invoice": invoice}, {"sent": True})
    actor.say("billing", "user", "A corrected copy is in your inbox.")


def mend_a_build(actor: Actor) -> None:
    actor.hear("fixer", "Make the build green.")
    actor.call("fixer", "run_tests", {}, "FAILED test_rounding; 41 passed")
    actor.call("fixer", "read_file", {"path": "prices.py"}, "def total(items): return int(sum(items))")
    actor.call("fixer", "edit_file", {"path": "prices.py", "use": "round"}, "1 line changed")
    actor.call("fixer", "run_tests", {}, "42 passed")
    actor.say("fixer", "user", "Totals were cut off instead of rounded. The build is green again.")


WORKFLOWS = {
    "support-desk": answer_a_question,
    "nightly-export": poll_a_job,
    "release-notes": write_and_edit,
    "invoice-batch": work_through_a_batch,
    "feature-team": ship_a_feature,
    "refunds": refund_an_order,
    "policy-search": find_a_policy,
    "ticket-triage": route_a_ticket,
    "build-fixer": mend_a_build,
}
