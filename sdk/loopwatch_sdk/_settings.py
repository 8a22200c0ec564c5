"""What `init` was told, with the environment filling the gaps."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ._log import warn_once

DEFAULT_URL = "http://127.0.0.1:8000"

Redact = Callable[[dict[str, Any]], dict[str, Any] | None]


@dataclass(frozen=True)
class Settings:
    url: str = DEFAULT_URL
    key: str | None = field(default=None, repr=False)
    workflow: str | None = None
    version: str | None = None
    environment: str | None = None
    send_text: bool = True
    mask_secrets: bool = True
    interrupt: bool = False
    fingerprint_key: str | None = field(default=None, repr=False)
    redact: Redact | None = None


def read_settings(redact: Redact | None = None, **given: object) -> Settings:
    def text(name: str) -> str | None:
        value = given.get(name)
        return str(os.environ.get(f"LOOPWATCH_{name.upper()}", "") if value is None else value).strip() or None

    def switch(name: str, *, if_unclear: bool, if_unset: bool = True) -> bool:
        word = (text(name) or str(if_unset)).lower()
        if word in ("1", "true", "yes", "on"):
            return True
        if word in ("0", "false", "no", "off"):
            return False
        warn_once(name, "Loopwatch: %s must be true or false, not %r. Using %s.", name, word, if_unclear)
        return if_unclear

    url = (text("url") or DEFAULT_URL).rstrip("/")
    return Settings(
        url=url if "://" in url else f"http://{url}",
        key=text("key"),
        workflow=text("workflow"),
        version=text("version"),
        environment=text("environment"),
        # A mistyped privacy switch errs towards sending less.
        send_text=switch("send_text", if_unclear=False),
        mask_secrets=switch("mask_secrets", if_unclear=True),
        interrupt=switch("interrupt", if_unclear=False, if_unset=False),
        fingerprint_key=text("fingerprint_key"),
        redact=redact,
    )
