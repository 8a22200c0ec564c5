"""A socket checks its login and roles in full only when their standing has changed."""

import pytest
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.utils import timezone

from monitor.accounts.roles import Role, standing_of
from monitor.models import Membership, Project
from tests.support.people import client_of, person

pytestmark = pytest.mark.django_db


def test_it_changes_with_all_that_they_depend_on():
    user = person("olive", Role.OPERATOR)
    key = client_of(user).session.session_key
    changes = {
        "another role": lambda: Membership.objects.update(role=Role.VIEWER),
        "no role": lambda: Membership.objects.all().delete(),
        "admin of the server": lambda: User.objects.update(is_superuser=True),
        "a new project": lambda: Project.objects.create(slug="new", name="New"),
        "a new address": lambda: Project.objects.filter(slug="new").update(slug="newer"),
        "a new password": lambda: User.objects.update(password="!"),
        "deactivated": lambda: User.objects.update(is_active=False),
        "expired": lambda: Session.objects.update(expire_date=timezone.now()),
    }
    for name, change in changes.items():
        before = standing_of(user, key)
        assert before == standing_of(user, key)
        change()
        assert before != standing_of(user, key), name
