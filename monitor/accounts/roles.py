"""What a person may do in each project. An admin of the server is Django's superuser, and an admin of every project."""

from enum import IntEnum

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, User
from django.db.models import OuterRef, Subquery
from django.utils import timezone

from monitor.core import sql
from monitor.models import Membership, Project

Person = AbstractBaseUser | AnonymousUser

_STANDING = """
    SELECT session_data, password, is_active, is_superuser, ARRAY(
        SELECT (p.id, p.slug, m.role)::text FROM monitor_project p
        LEFT JOIN monitor_membership m ON m.project_id = p.id AND m.user_id = u.id
        WHERE u.is_superuser OR m.role IS NOT NULL ORDER BY p.id
    ) FROM auth_user u, django_session WHERE u.id = %s AND session_key = %s AND expire_date > %s
"""


class Role(IntEnum):
    VIEWER = 0
    OPERATOR = 1
    ADMIN = 2

    @property
    def word(self) -> str:
        return self.name.lower()


def is_server_admin(user: Person) -> bool:
    return isinstance(user, User) and user.is_active and user.is_superuser


def roles_of(user: Person) -> dict[Project, Role]:
    """The projects that this person may see, oldest first."""
    if not (isinstance(user, User) and user.is_active):
        return {}
    return dict.fromkeys(Project.objects.all(), Role.ADMIN) if user.is_superuser else granted_to(user)


def granted_to(user: User) -> dict[Project, Role]:
    """By memberships alone, which outlast a deactivation and a time as admin of the server."""
    role = Subquery(Membership.objects.filter(project=OuterRef("pk"), user=user).values("role"))
    return {project: Role(project.role) for project in Project.objects.annotate(role=role).filter(role__isnull=False)}


def standing_of(user: Person, session_key: str | None) -> object:
    """All that a login and its roles depend on, in one cheap query. While it is the same, so are they."""
    return sql.run(_STANDING, [user.pk, session_key, timezone.now()])
