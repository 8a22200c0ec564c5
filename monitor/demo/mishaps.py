"""Runs that only the demo's history has."""

from monitor.demo.actor import Actor


def track_with_an_old_key(actor: Actor) -> None:
    order = actor.random.randint(41_000, 49_999)
    actor.hear("support", f"Where is order {order}? It should have come yesterday.")
    actor.call("support", "get_order", {"order": order}, {"state": "shipped", "parcel": f"EX{order * 7}"})
    while True:
        error = "HTTPError: 401 Unauthorized: the express carrier does not know this API key"
        actor.call("support", "track_parcel", {"parcel": f"EX{order * 7}"}, error=error)


def outlast_an_outage(actor: Actor) -> None:
    order = actor.random.randint(41_000, 49_999)
    actor.hear("cashier", f"Refund the scratched toaster on order {order}.")
    actor.call("cashier", "get_order", {"order": order}, {"item": "toaster", "paid": 54.5})
    for _ in range(actor.random.randint(9, 14)):
        error = "ConnectionError: payments service refused the connection"
        actor.call("cashier", "issue_refund", {"order": order, "amount": 54.5}, error=error)
    actor.call("cashier", "issue_refund", {"order": order, "amount": 54.5}, {"refund": f"RF{order * 3}"})
    actor.say("cashier", "user", "The payments service was down for a moment. The refund has now gone through.")


def take_on_too_much(actor: Actor) -> None:
    """It reaches its cap with no loop."""
    for invoice in range(9_000, 9_400):
        amount = round(actor.random.uniform(40, 4_000), 2)
        actor.call("clerk", "read_invoice", {"invoice": invoice}, {"invoice": invoice, "amount": amount})
        actor.call("clerk", "post_entry", {"invoice": invoice, "amount": amount}, {"posted": True})


def poll_without_a_pause(actor: Actor) -> None:
    """The detectors take it for a loop, since nothing in the answer says that the job is under way."""
    actor.call("operator", "start_export", {"table": "customers"}, {"job": "export-77", "state": "queued"})
    for _ in range(12):
        actor.call("operator", "job_status", {"job": "export-77"}, {"phase": 2})
    actor.call("operator", "job_status", {"job": "export-77"}, {"state": "done", "rows": 18_204})
    actor.say("operator", "user", "The export has finished and is ready to download.")


def wait_for_a_lock(actor: Actor) -> None:
    actor.think("operator")
    actor.run.wait(on="tool", tool="start_export", agent="operator")
    while True:
        actor.idle(60)
