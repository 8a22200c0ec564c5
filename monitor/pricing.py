"""What a model call cost, from the price table that ships with genai-prices. Nothing is fetched."""

import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from monitor.events import Event

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

_PROVIDER_PREFIX = re.compile(r"([\w.-]+)[/:](.+)")
_SELF_HOSTED = re.compile(r"(?:^|[/:])(?:ollama(?:_chat)?|(?:hosted_)?vllm|lm_?studio|llamafile|local)[/:]", re.I)
# Ollama's `name:tag`, where the tag is a size, a quantisation or `latest`.
_LOCAL_TAG = re.compile(r"[^:]+:(?:latest|(?:e|\d+x)?\d+(?:\.\d+)?[bm]|q\d|fp16)(?:[-_].*)?", re.I)


def price(event: Event) -> Event:
    """Fill in a model call's `cost_usd` and `context_window` where the sender gave none and the model is known."""
    if event.kind != "llm" or not event.model or not (found := _find(event.model)):
        return event
    provider, model = found
    cost = event.cost_usd if event.cost_usd is not None else _cost(event, provider, model)
    return replace(event, cost_usd=cost, context_window=event.context_window or model.context_window)


def is_unpriced(event: Event) -> bool:
    """Whether this is a call that cost an unknown amount. One that failed before using a token cost nothing."""
    free_failure = event.error and not (event.input_tokens or event.output_tokens)
    return event.kind == "llm" and event.cost_usd is None and not free_failure


def load_prices() -> None:
    """Read the table now. It takes a second or two, which the first request should not have to wait for."""
    price(Event(trace_id="", kind="llm", model="gpt-4o", input_tokens=1))


def _cost(event: Event, provider: "Provider", model: "ModelInfo") -> float | None:
    from genai_prices import Usage

    input_tokens = event.input_tokens or 0
    usage = Usage(
        input_tokens=input_tokens,
        output_tokens=event.output_tokens or 0,
        cache_read_tokens=min(event.cached_tokens or 0, input_tokens),
    )
    when = datetime.now(UTC) if event.ts is None else datetime.fromtimestamp(event.ts, UTC)
    try:
        total = model.calc_price(usage, provider, genai_request_timestamp=when).total_price
    except ValueError:
        return None
    # Zero means that no usage was reported, or that the model is not sold by the token.
    return float(total) or None


@lru_cache(maxsize=1024)
def _find(name: str) -> "tuple[Provider, ModelInfo] | None":
    from genai_prices.data_snapshot import get_snapshot

    if _SELF_HOSTED.search(name) or _LOCAL_TAG.fullmatch(name):
        return None
    readings: list[tuple[str, str | None]] = [(name, None)]
    if prefixed := _PROVIDER_PREFIX.fullmatch(name):
        readings += [(prefixed[2], prefixed[1].lower()), (name.rpartition("/")[2], None)]
    readings.append((name, "aws"))
    for model, provider in readings:
        try:
            return get_snapshot().find_provider_model(model, None, provider, None)
        except LookupError:
            continue
    return None
