"""What a person may do. An admin is Django's superuser, an operator is in one group, and anyone else is a viewer."""

from enum import IntEnum

from django.contrib.auth.models import AbstractBaseUser, AnonymousUser, Group, User

_OPERATORS = "operators"


class Role(IntEnum):
    VIEWER = 0
    OPERATOR = 1
    ADMIN = 2


def role_of(user: AbstractBaseUser | AnonymousUser) -> Role:
    if not isinstance(user, User):
        return Role.VIEWER
    if user.is_superuser:
        return Role.ADMIN
    return Role.OPERATOR if any(group.name == _OPERATORS for group in user.groups.all()) else Role.VIEWER


def assign(user: User, role: Role) -> None:
    user.is_superuser = role is Role.ADMIN
    user.save(update_fields=["is_superuser"])
    user.groups.set([Group.objects.get_or_create(name=_OPERATORS)[0]] if role is Role.OPERATOR else [])
