"""The settings that a project may choose, and those in force in it: its own, and the server's for the rest."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any

from django.conf import settings

from loopwatch import environment
from monitor.core import privacy
from monitor.core.errors import Refused
from monitor.core.prices import own, pricing

DEFAULT_PK = 1  # Of the project `default`.

# Each with the variable that it follows until it is chosen.
VARIABLES = {
    "mask": "LOOPWATCH_MASK",
    "keep_text": "LOOPWATCH_KEEP_TEXT",
    "retention_days": "LOOPWATCH_RETENTION_DAYS",
    "finding_retention_days": "LOOPWATCH_FINDING_RETENTION_DAYS",
    "events_per_second": "LOOPWATCH_PROJECT_EVENTS_PER_SECOND",
    "judge_per_day": "LOOPWATCH_JUDGE_PER_DAY",
}
LIMITS = ("events_per_second", "judge_per_day")  # They share out the server, so a project cannot raise its own.
MOST = {
    "retention_days": 36_500,
    "finding_retention_days": 36_500,
    "events_per_second": 1_000_000,
    "judge_per_day": 10_000_000,
}


@dataclass(frozen=True)
class InForce:
    policy: privacy.Policy
    prices: own.PriceList | None  # Looked at before the server's file.
    retention_days: int  # 0 keeps events for ever.
    finding_retention_days: int  # For a trace that had a finding. Never shorter than the above.
    events_per_second: int  # 0 is no limit.
    judge_per_day: int

    @property
    def mask(self) -> list[str]:
        return [kind for kind in environment.MASKABLE if kind in self.policy.masked]

    @property
    def keep_text(self) -> bool:
        return self.policy.keeps_text

    @property
    def kept_for(self) -> timedelta | None:
        """None if events are kept for ever."""
        return _period(self.retention_days)

    @property
    def kept_with_finding_for(self) -> timedelta | None:
        return _period(self.finding_retention_days)

    @property
    def spares_findings(self) -> bool:
        """Whether a trace that had a finding outlasts the others."""
        return self.kept_with_finding_for != self.kept_for

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Events are masked and priced by these inside it, also in the tasks and `to_thread` calls begun there."""
        policy, prices = privacy.chosen.set(self.policy), pricing.chosen.set(self.prices)
        try:
            yield
        finally:
            pricing.chosen.reset(prices)
            privacy.chosen.reset(policy)


def in_force(project_pk: int, chosen: Mapping[str, Any]) -> InForce:
    """From the columns of a project's settings. One that is None or missing follows the server's."""

    def value(name: str, default: int) -> int:
        return default if chosen.get(name) is None else int(chosen[name])

    prices = tuple(own.Price(**price) for price in chosen.get("prices") or ())
    salt = "" if project_pk == DEFAULT_PK else str(project_pk)  # Its markers are those from before projects.
    days = value("retention_days", settings.RETENTION_DAYS)
    finding_days = value("finding_retention_days", settings.FINDING_RETENTION_DAYS)
    return InForce(
        privacy.policy_of(salt, chosen.get("mask"), chosen.get("keep_text")),
        _price_list(prices) if prices else None,
        days,
        max(days, finding_days) if _period(days) and _period(finding_days) else 0,
        value("events_per_second", settings.PROJECT_EVENTS_PER_SECOND),
        value("judge_per_day", settings.JUDGE.per_day if settings.JUDGE else 0),
    )


def clean(name: str, value: object) -> Any:
    """A choice as it is stored, or else `Refused`. None takes a choice back."""
    if name not in VARIABLES:
        raise Refused(f"No setting is called {name[:60]!r}. Use {', '.join(VARIABLES)}.", name)
    if value is None:
        return None
    if name == "mask":
        if not isinstance(value, list) or any(kind not in environment.MASKABLE for kind in value):
            raise Refused(f"Give a list of any of {', '.join(environment.MASKABLE)}.", name)
        return [kind for kind in environment.MASKABLE if kind in value]
    if name == "keep_text":
        if not isinstance(value, bool):
            raise Refused("Give true or false.", name)
    elif type(value) is not int or not 0 <= value <= MOST[name]:
        raise Refused(f"Give a whole number from 0 to {MOST[name]:,}.", name)
    return value


def written(name: str, value: Any) -> str:
    """A setting's value in words."""
    match name:
        case _ if value is None:
            return "the server's default"
        case "mask":
            return ", ".join(["secrets", *value]) if value else "secrets only"
        case "keep_text":
            return "kept" if value else "not kept"
        case "retention_days" | "finding_retention_days":
            return f"{value:,} day{'' if value == 1 else 's'}" if value else "for ever"
        case "events_per_second":
            return f"{value:,} a second" if value else "no limit"
    return f"{value:,} a day" if value else "none"


def _period(days: int) -> timedelta | None:
    return timedelta(days=days) if 0 < days <= MOST["retention_days"] else None


# Looked-up prices are cached by their list, so a new list for each question to the judge would keep thousands alive.
_price_list = lru_cache(maxsize=256)(own.PriceList)
