from urllib.parse import quote

import pytest
from django.urls import reverse

from loopwatch.handover import role_for
from monitor.core import addresses


@pytest.mark.parametrize("name", ["halt", "pause", "resume", "steer", "bulk-halt", "halt-session", "block"])
def test_each_form_that_commands_an_agent_goes_to_the_process_of_the_polls(name):
    with addresses.within("shop"):
        assert role_for(f"POST {reverse(name)}?next=/ HTTP/1.1".encode()) == "control"
        assert role_for(f"GET {reverse(name)} HTTP/1.1".encode()) == "web"


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("POST /api/v1/control", "control"),
        ("POST /api/v1/control/", "control"),
        ("POST /api/v1/halts", "control"),
        (f"POST /api/v1/traces/{quote('📦' * 200)}/halt", "control"),
        ("POST /api/v1/sessions/a/b/halt", "control"),
        ("POST /api/v1/events?to=/halt", "web"),
        ("POST /v1/traces", "web"),
        ("GET /live", "web"),
        ("POST /gateway/openai/halt", "gateway"),
    ],
    ids=lambda value: value[:40],
)
def test_a_request_goes_by_its_first_line(line, role):
    assert role_for(f"{line} HTTP/1.1\r\nReferer: /halt/ \r\n".encode()) == role
