"""Questions that the launcher's tests ask of a stack."""

import uuid
from contextlib import suppress

import psutil
import urllib3

from tests.support.waiting import until


def descendants(stack):
    return psutil.Process(stack.process.pid).children(recursive=True)


def alive(processes):
    """A zombie does not count: in a container there may be nobody to reap it."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def assert_works(stack):
    """Send an event through web, Postgres, broker and worker. Returns the id of its trace."""
    event = {"trace_id": uuid.uuid4().hex, "id": "1", "kind": "message", "content": "Hello"}

    def analysed():
        with suppress(urllib3.exceptions.HTTPError):
            sent = stack.request("POST", "/api/v1/events", key=stack.agent_key, json={"events": [event]})
            read = stack.request("GET", f"/api/v1/traces/{event['trace_id']}", key=stack.operator_key)
            if sent.status == read.status == stack.request("GET", "/healthz").status == 200:
                return read.json()["analysed"] == 1
        return False

    until(analysed, timeout=90)
    return event["trace_id"]


def refusal(stack):
    """All that a launcher printed before it gave up."""
    assert stack.launch().process.wait(120) == 1, stack.output
    assert "Traceback" not in stack.output
    return stack.output.splitlines()
