"""What is said, before any destination's format is put on it."""

import re
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from django.conf import settings

Event = Literal["trigger", "update", "resolve", "report", "test"]

_BREAKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")  # And what turns the text around.


class Message(msgspec.Struct, frozen=True):
    """The title and the text are plain, and may hold an agent's words."""

    event: Event
    title: str
    text: str
    link: str
    data: dict[str, Any] = {}

    def stored(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return fields

    @classmethod
    def read(cls, stored: dict[str, Any]) -> "Message":
        return msgspec.convert(stored, cls)


class Letter(NamedTuple):
    """A message on its way."""

    id: str
    queued_at: datetime
    message: Message


def public_link(path: str) -> str:
    return settings.PUBLIC_URL + path if path.startswith("/") else path


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def one_line(text: str, limit: int) -> str:
    """So that an agent's words can start neither a header nor a line that looks like ours."""
    return shortened(_BREAKS.sub(" ", text).strip(), limit)
