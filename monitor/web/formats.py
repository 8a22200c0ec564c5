"""Template filters: how numbers, times and agent text are written on every page."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from urllib.parse import urlencode

from django import template
from django.template.defaultfilters import pluralize
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from monitor.core import amounts, durations, limits
from monitor.core.events import MARKER, as_text
from monitor.core.kinds import kind_name
from monitor.ingest import burn
from monitor.models.session import session_url
from monitor.queries import workflows
from monitor.queries.words import Match
from monitor.reports.figures import percent
from monitor.web.access import project_of
from monitor.web.state import state_of

register = template.Library()

_DURATION_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))
_NAMES_SUGGESTED = 1000


@register.filter
def duration(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    for unit, size in _DURATION_UNITS:
        if seconds >= size * 2:
            return f"{seconds // size:.0f}\N{NO-BREAK SPACE}{unit}"
    return f"{int(seconds)}\N{NO-BREAK SPACE}s"


@register.filter
def age(moment: datetime) -> str:
    return duration(timezone.now() - moment)


@register.filter
def clock(moment: datetime) -> SafeString:
    """A time in the viewer's zone, with the date unless it is today."""
    local = timezone.localtime(moment)
    day = "" if local.date() == timezone.localdate() else f"{local.day} {local:%b %Y}, "
    return format_html(
        '<time datetime="{}" title="{}">{}{}</time>',
        *(local.isoformat(), f"{local:%Y-%m-%d %H:%M:%S %Z}", day, f"{local:%H:%M:%S}"),
    )


@register.filter
def words(name: str) -> str:
    """`cap_hit` as "Cap hit"."""
    return name.replace("_", " ").capitalize()


@register.filter
def text(value: object) -> str:
    return as_text(value)


@register.filter
def labelled(agent_text: str) -> SafeString:
    """Agent text, escaped, with each marker of missing text turned into a label."""
    pieces: list[tuple[str, str]] = []
    start = 0
    for marker in MARKER.finditer(agent_text):
        kind, chars, digest = marker.groups()
        label = {
            "cut": f"cut from {int((chars or '0')[:18]):,} characters",
            "hidden": f"text not sent · {digest[:6]}",
            "secret": "secret masked",
        }[kind]
        pieces.append((agent_text[start : marker.start()], format_html('<span class="tag">{}</span>', label)))
        start = marker.end()
    return format_html_join("", "{}{}", [*pieces, (agent_text[start:], "")])


@register.filter
def quoted_code(sentence: str) -> SafeString:
    """A sentence, escaped, with what stands in backticks set as code."""
    pieces = sentence.split("`")
    if len(pieces) % 2 == 0:
        pieces = [sentence]
    return format_html_join(
        "", "{}", ([format_html("<code>{}</code>", p) if n % 2 else p] for n, p in enumerate(pieces))
    )


@register.filter
def cost(amount: float | None, unpriced: float | None) -> SafeString:
    """A total of dollars, given how many of its calls have no price."""
    written = amounts.cost(amount, unpriced)
    if not unpriced:
        return format_html("{}", written)
    calls = math.ceil(unpriced)
    why = f"The cost of {calls:,} model call{pluralize(calls)} is unknown"
    bound, _, figure = written.rpartition(" ")
    if bound:
        return format_html('<small title="{}">{}</small> {}', why, bound, figure)
    return format_html('<span title="{}">{}</span>', why, figure)


@register.filter
def tokens(number: int | None, uncounted: float | None) -> SafeString:
    """A total of tokens, given how many of its calls reported none."""
    if not uncounted:
        return format_html("{}", amounts.compact(number or 0))
    if not number:
        return format_html("{}", "unknown")
    return format_html("<small>at least</small> {}", amounts.compact(number))


@register.filter
def sparkline(slots: burn.Slots) -> SafeString:
    """Bars of what a trace spent in the last three minutes."""
    values = burn.series(slots, timezone.now())
    peak = max(values) or 1
    heights = (math.ceil(17 * value / peak) + 1 for value in values)
    bars = "".join(f"M{at * 4 + 1.5} 18v-{height}" for at, height in enumerate(heights))
    return format_html('<svg class="spark" viewBox="0 0 72 18" aria-hidden="true"><path d="{}"/></svg>', bars)


@register.filter
def matched(matches: dict[int, list[Match]] | None, trace_pk: int) -> SafeString:
    """What a search found in one trace. Thousands of rows may ask, which is too many for a template."""
    found = matches.get(trace_pk, []) if matches else []
    return format_html_join(", ", "<bdi>{}={}<mark>{}</mark>{}</bdi>", found)


@register.filter
def selectable(trace_pks: Sequence[int]) -> str:
    """The keys that "Select all" stands for. One more than a bulk halt takes, so that its review says it was cut."""
    return ",".join(map(str, trace_pks[: limits.TRACES_PER_BULK_HALT + 1]))


@register.simple_tag(takes_context=True)
def workflow_names(context: template.Context) -> list[str]:
    return [name for name in workflows.names(project_of(context["request"]), "", _NAMES_SUGGESTED) if name]


@register.simple_tag(takes_context=True)
def without(context: template.Context, name: str) -> str:
    """This page's address with one filter taken off."""
    request = context["request"]
    kept = {key: value for key, value in request.GET.items() if value and key not in (name, "before")}
    return f"{request.path}?{urlencode(kept)}".removesuffix("?")


register.filter(kind_name)
register.filter(percent)
register.filter(session_url)
register.filter(amounts.count)
register.filter(amounts.compact)
register.filter(amounts.usd)
register.filter("limit", durations.write)
register.filter("state", state_of)
