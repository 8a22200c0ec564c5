"""People of each role, for code inside the test process."""

from django.contrib.auth.models import User
from django.test import Client

from monitor.accounts import roles
from monitor.models import AuditEntry

PASSWORD = "seven tired herons"


def person(name, role):
    user = User.objects.create_user(name, password=PASSWORD)
    roles.assign(user, role)
    return user


def client_of(user):
    client = Client()
    client.force_login(user)
    return client


def is_logged_in(client):
    return client.get("/password/").status_code == 200


def audit_lines():
    entries = AuditEntry.objects.order_by("pk")
    return [" ".join(filter(None, (one.actor, one.action, one.subject, one.why and f"({one.why})"))) for one in entries]
