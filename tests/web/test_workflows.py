import html
import re
from datetime import timedelta
from urllib.parse import quote

import pytest

from monitor.models import Workflow
from monitor.web.views import workflows
from tests.support.events import AWKWARD_IDS, message
from tests.support.ingest import store

pytestmark = pytest.mark.django_db(transaction=True)

URL = "/workflows/settings/?name=w"


def test_every_workflow_is_listed_once_and_opens_its_own_form(admin_client, monkeypatch):
    monkeypatch.setattr(workflows, "PAGE_SIZE", 5)
    names = ["", "..", *AWKWARD_IDS]
    store(*(message(f"t{number}", workflow=name) for number, name in enumerate(names * 2)))
    links, start = [], ""
    while start is not None:
        page = admin_client.get(f"/workflows/?from={quote(start)}")
        links += re.findall(r'href="(/workflows/settings/.*?)"', page.text)
        start = page.context["next"]
    assert sorted(admin_client.get(html.unescape(link)).context["name"] for link in links) == sorted(names)
    assert admin_client.get("/workflows/settings/?name=never%00seen").status_code == 404


def test_settings_are_saved_as_people_type_them(admin_client):
    store(message("t", workflow="w"))
    typed = {
        "polling_tools": " status\r\n\r\nping, status\n",
        "tool_call": "1.5 Hours",
        "person": "45m",
        "silence": " ",
    }
    assert admin_client.post(URL, {"sensitivity": "low", **typed}).status_code == 302
    saved = Workflow.objects.get()
    assert (saved.sensitivity, saved.polling_tools) == ("low", ["status", "ping"])
    assert saved.own_limits == {"tool_call": timedelta(minutes=90), "person": timedelta(minutes=45)}
    assert 'value="90 min"' in admin_client.get(URL).text
    admin_client.post(URL, {"sensitivity": "normal"})
    assert Workflow.objects.get().own_limits == {}


@pytest.mark.parametrize(
    ("field", "typed"),
    [
        *(("tool_call", text) for text in ("10", "-5 s", "0 s", "soon", "31 d", "999999999.9999999 d", "5 ms")),
        ("heartbeat", "5 s"),
        ("sensitivity", "extreme"),
        ("polling_tools", "a\x00b"),
    ],
)
def test_a_bad_value_is_named_and_nothing_is_saved(admin_client, field, typed):
    store(message("t", workflow="w"))
    page = admin_client.post(URL, {"sensitivity": "low", field: typed})
    assert f'id="id_{field}_error"' in page.text
    assert not Workflow.objects.exists()
