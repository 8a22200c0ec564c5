"""Runs that do their job, among them the kinds that a careless detector takes for loops."""

import random

from monitor.demo.actor import Actor


def answer_a_question(actor: Actor) -> None:
    order = random.randint(41_000, 49_999)
    actor.hear("support", f"Where is order {order}? It was due on Monday.")
    actor.call("support", "get_order", {"order": order}, {"state": "shipped", "parcel": f"PX{order * 7}"})
    actor.call("support", "track_parcel", {"parcel": f"PX{order * 7}"}, "Held at the depot: no house number given.")
    actor.say("support", "user", "The carrier is missing your house number. Could you give it to me?")
    actor.run.wait(on="human", agent="support")
    actor.idle(random.randint(10, 30))
    actor.hear("support", f"It is number {random.randint(2, 90)}.")
    actor.call("support", "update_address", {"order": order}, {"saved": True, "next_attempt": "tomorrow"})
    actor.say("support", "user", "Thank you. The carrier will try again tomorrow.")


def poll_a_job(actor: Actor) -> None:
    job = f"export-{random.randint(100, 999)}"
    actor.call("operator", "start_export", {"table": "orders"}, {"job": job, "state": "queued"})
    for _ in range(random.randint(4, 7)):
        actor.idle(15)
        actor.call("operator", "job_status", {"job": job}, {"state": "running"})
    actor.call("operator", "job_status", {"job": job}, {"state": "done", "rows": random.randint(10_000, 90_000)})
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
    first = random.randint(2_000, 8_000)
    for invoice in range(first, first + random.randint(8, 16)):
        amount = round(random.uniform(40, 4_000), 2)
        actor.call("clerk", "read_invoice", {"invoice": invoice}, {"invoice": invoice, "amount": amount})
        actor.call("clerk", "post_entry", {"invoice": invoice, "amount": amount}, {"posted": True})
    actor.say("clerk", "user", "Every invoice in the batch is posted.")


WORKFLOWS = {
    "support-desk": answer_a_question,
    "nightly-export": poll_a_job,
    "release-notes": write_and_edit,
    "invoice-batch": work_through_a_batch,
}
