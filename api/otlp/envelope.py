"""Cuts a protobuf ExportTraceServiceRequest into its spans without parsing them."""

from collections.abc import Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from monitor import limits

TOO_MANY_SPANS = f"The body is over the limit of {limits.EVENTS_PER_BATCH:,} spans."

_MOST_FIELDS = 16 * limits.EVENTS_PER_BATCH  # Enough for each span to have a resource and a scope of its own.
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


class TooLarge(Exception):
    """The message names the limit."""


class Scope(NamedTuple):
    name: str
    spans: list[memoryview]


class Group(NamedTuple):
    resource: bytes
    scopes: list[Scope]


def split(body: bytes) -> list[Group]:
    """Raises `DecodeError`, or `TooLarge` at the first span too many."""
    cutter = _Cutter()
    return [cutter.group(part) for number, part in cutter.fields(memoryview(body)) if number == 1]


class _Cutter:
    """At each level field 1 describes the message, and field 2 holds the next level."""

    def __init__(self) -> None:
        self._fields = self._spans = 0

    def group(self, message: memoryview) -> Group:
        fields = list(self.fields(message))
        resource = b"".join(part for number, part in fields if number == 1)
        return Group(resource, [self._scope(part) for number, part in fields if number == 2])

    def fields(self, message: memoryview) -> Iterator[tuple[int, memoryview]]:
        """The number and content of each field that is a text or a message."""
        at = 0
        while at < len(message):
            self._fields += 1
            if self._fields > _MOST_FIELDS:
                raise TooLarge(f"The body has more parts than the limit of {limits.EVENTS_PER_BATCH:,} spans needs.")
            tag, at = _varint(message, at)
            number, form = tag >> 3, tag & 7
            if form in (_VARINT, _DELIMITED):
                value, at = _varint(message, at)
                length = value if form == _DELIMITED else 0
            else:
                length = _FIXED_BYTES.get(form, len(message))
            at += length
            if not number or at > len(message):
                raise DecodeError
            if form == _DELIMITED:
                yield number, message[at - length : at]

    def _scope(self, message: memoryview) -> Scope:
        name, spans = b"", []
        for number, part in self.fields(message):
            if number == 1:
                name = bytes(dict(self.fields(part)).get(1, name))
            elif number == 2:
                spans.append(part)
                self._spans += 1
                if self._spans > limits.EVENTS_PER_BATCH:
                    raise TooLarge(TOO_MANY_SPANS)
        return Scope(name.decode(errors="replace"), spans)


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    """Its value, and where the next thing begins."""
    value = 0
    for count, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise DecodeError
