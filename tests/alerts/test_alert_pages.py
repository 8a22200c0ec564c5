import pytest
from django.template.loader import render_to_string

from monitor.accounts.roles import Role
from monitor.models import AuditEntry
from monitor.models.alert import Delivery, Destination
from tests.support.destinations import SECRET, deliver, destination, settings_for
from tests.support.incidents import loop
from tests.support.people import audit_lines, client_of, person

pytestmark = pytest.mark.django_db

CHOICES = {"name": "On call", "level": "urgent", "only_environments": "False", "environments": "staging,\n dev, dev"}
SECRETS = {"url", "secret", "routing_key", "password"}


@pytest.mark.parametrize("kind", Destination.Kind.values)
def test_a_destination_is_added_tested_and_edited_and_its_secrets_stay_unseen(kind, admin_client, receiver, mailbox):
    server, port = (mailbox, mailbox.port) if kind == "email" else (receiver, receiver.server_port)
    settings = settings_for(kind, port)
    pages = [admin_client.post(f"/alerts/add/?kind={kind}", {**CHOICES, **settings, "name": ""})]
    assert "Nothing was saved" in pages[0].text
    pages.append(admin_client.post(f"/alerts/add/?kind={kind}", {**CHOICES, **settings}, follow=True))
    address = Destination.objects.get().get_absolute_url()
    pages.append(admin_client.get(address))
    assert ("gets_report" in pages[-1].text) == (kind != "pagerduty")

    blank = {name: "" if name in SECRETS else value for name, value in settings.items()}
    admin_client.post(address, {**CHOICES, **blank, "level": "all"})
    saved = Destination.objects.get()
    assert (saved.level, saved.environments, saved.settings) == ("all", ["staging", "dev"], settings)

    server.answers = [f"550 {SECRET}" if kind == "email" else 404]
    for said in ("The test did not reach “On call”", "“On call” accepted the test"):
        pages.append(admin_client.post(f"{address}test/", follow=True))
        assert said in pages[-1].text
        assert "Last failure" in pages[-1].text
    assert server.taken
    stored = [*AuditEntry.objects.values(), *Delivery.objects.values()]
    assert SECRET not in f"{[page.text for page in pages]} {stored}"
    assert [line.split(" the destination")[0] for line in audit_lines()] == [
        *("admin added", "admin changed", "admin sent a test to", "admin sent a test to")
    ]


@pytest.mark.parametrize(
    ("kind", "typed", "said"),
    [
        ("slack", {"url": "hooks.invalid/x"}, "Enter a whole address"),
        ("slack", {"url": "file:///tmp/x"}, "Enter a whole address"),
        ("slack", {"only_environments": "True", "environments": " , "}, "Name at least one"),
        ("slack", {"level": "none"}, "Nothing would be sent"),
        ("slack", {"workflows": "a\0"}, "Null characters"),
        ("webhook", {"secret": "short"}, "at least 16 characters"),
        ("apprise", {"url": "nonsense://x"}, "Apprise cannot use this URL"),
        ("email", {"to": "a@example.com\nBcc: b@example.com"}, "“Bcc:” is not an email address"),
        ("email", {"host": "127.0.0.1:25"}, "with no port"),
        ("email", {"host": "localhost", "password": ""}, "Enter it again"),
        ("pagerduty", {"endpoint": "http://localhost/v2", "routing_key": ""}, "Enter it again"),
    ],
)
def test_bad_input_is_explained_and_changes_nothing(admin_client, receiver, kind, typed, said):
    receiver.port = receiver.server_port
    one = destination(receiver, kind)
    before = list(Destination.objects.values())
    assert said in admin_client.post(one.get_absolute_url(), {**CHOICES, **one.settings, **typed}).text
    assert list(Destination.objects.values()) == before


def test_pause_resume_and_remove_are_audited_once(admin_client, receiver):
    address = destination(receiver, name="Hook").get_absolute_url()
    for action, said in (("pause", "Paused"), ("pause", "Paused"), ("resume", "Not tried"), ("remove", "Nobody is")):
        assert said in admin_client.post(f"{address}{action}/", follow=True).text
    verbs = ("paused", "resumed", "removed")
    assert audit_lines() == [f"admin {verb} the destination Hook (Webhook)" for verb in verbs]


def test_an_operator_is_refused_everywhere(receiver):
    operator, address = client_of(person("op", Role.OPERATOR)), destination(receiver).get_absolute_url()
    actions = [f"{address}{action}/" for action in ("test", "pause", "resume", "remove")]
    for path in ("/alerts/", "/alerts/add/?kind=slack", address, *actions):
        assert (operator.get(path).status_code, operator.post(path).status_code) == (403, 403)


@pytest.mark.django_db(transaction=True)
def test_an_incident_says_who_was_told(receiver):
    def told(finding):
        return render_to_string("alerts/incident.html", {"incident": finding.incident})

    destination(receiver, name="Night <shift>")
    assert "Nobody is set to be alerted" in told(loop("a", environment="staging"))
    assert "The demo alerts nobody" in told(loop("b", environment="demo"))
    finding = loop("c")
    assert "Waiting" in told(finding)
    deliver()
    assert "Urgent alert to <strong><bdi>Night &lt;shift&gt;</bdi>" in told(finding)
    assert "Sent" in told(finding)
    assert len(receiver.taken) == 1
