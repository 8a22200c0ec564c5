"""Reads one setting from the environment. A malformed one stops start-up, with its name. An empty one is unset."""

import os
import re
from collections.abc import Callable, Collection
from typing import TypeVar
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

T = TypeVar("T")

_FLAGS = dict.fromkeys(("true", "1", "yes", "on"), True) | dict.fromkeys(("false", "0", "no", "off"), False)


class BadSetting(SystemExit):
    """Not Django's ImproperlyConfigured, which some of its commands swallow and the rest show as a traceback."""


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def require(*names: str) -> None:
    if missing := [name for name in names if not text(name)]:
        raise BadSetting(f"Set {', '.join(missing)}. See docs/settings.md, or let `loopwatch up` provide them.")


def _read(name: str, default: str, parse: Callable[[str], T], expected: str) -> T:
    try:
        return parse(text(name, default))
    except (ValueError, LookupError, OSError):
        # The value may hold a password, so it is not repeated.
        raise BadSetting(f"{name} must be {expected}.") from None


def flag(name: str, default: bool) -> bool:
    return _read(name, str(default), lambda value: _FLAGS[value.lower()], "true or false")


def number(name: str, default: int, least: int, most: int) -> int:
    allowed = range(least, most + 1)
    expected = f"a whole number from {least} to {most}"
    return _read(name, str(default), lambda value: allowed[allowed.index(int(value))], expected)


def choice(name: str, default: str, choices: list[str]) -> str:
    return _read(name, default, lambda value: choices[choices.index(value.upper())], f"one of {', '.join(choices)}")


def time_zone(name: str, default: str) -> ZoneInfo:
    return _read(name, default, ZoneInfo, "the name of a time zone, such as Europe/Berlin")


def service_url(name: str, schemes: Collection[str], example: str) -> str:
    def parse(value: str) -> str:
        parts = urlsplit(value)
        if value and (parts.scheme not in schemes or parts.port == 0):  # Reading the port checks it.
            raise ValueError
        return value

    return _read(name, "", parse, f"a URL such as {example}, with any special character of the password %-encoded")


def origin(name: str, default: str) -> str:
    def parse(value: str) -> str:
        parts = urlsplit(value.rstrip("/"))
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or any(parts[2:]):
            raise ValueError
        if parts.username is not None:
            raise ValueError
        return f"{parts.scheme}://{parts.netloc.lower()}"

    return _read(name, default, parse, "an address with no path, such as https://loopwatch.example.com")


def hosts(name: str) -> list[str]:
    def parse(value: str) -> list[str]:
        names = value.replace(",", " ").split()
        if not all(re.fullmatch(r"[\w.-]+|\[[0-9a-fA-F:.]+\]|\*", host) for host in names):
            raise ValueError
        return names

    return _read(name, "", parse, "host names with commas between, and with no scheme or port")


def semantic() -> bool:
    return flag("LOOPWATCH_SEMANTIC", True)
