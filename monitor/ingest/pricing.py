"""What a model call cost, from the price table that ships with genai-prices. Nothing is fetched."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from monitor import limits
from monitor.events import Event

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_PROVIDER_PREFIX = re.compile(r"([\w.-]+)[/:](.+)")
_SELF_HOSTED = re.compile(r"(?:^|[/:])(?:ollama(?:_chat)?|(?:hosted_)?vllm|lm_?studio|llamafile|local)[/:]", re.I)
# Ollama's `name:tag`, where the tag is a size, a quantisation or `latest`.
_LOCAL_TAG = re.compile(r"[^:]+:(?:latest|(?:e|\d+x)?\d+(?:\.\d+)?[bm]|q\d|fp16)(?:[-_].*)?", re.I)


class _Rates(NamedTuple):
    """In dollars."""

    call: Decimal
    input: Decimal
    output: Decimal
    cached: Decimal  # On top of `input`, so it is negative.


class _Tariff:
    """One model's prices. The library takes longer over a call than all the rest of ingest does.

    Within one tier of one price list a cost is linear in the tokens, so four of the library's answers give the rest.
    """

    def __init__(self, model: "ModelInfo") -> None:
        from genai_prices.types import ModelPrice, TieredPrices

        self.model = model
        lists = [model.prices] if isinstance(model.prices, ModelPrice) else [dated.prices for dated in model.prices]
        tiered = [price for prices in lists for price in vars(prices).values() if isinstance(price, TieredPrices)]
        self._thresholds = sorted({tier.start for price in tiered for tier in price.tiers}, reverse=True)
        self._rates: dict[tuple[int, int], _Rates] = {}

    def cost(self, event: Event) -> float | None:
        inputs, outputs = event.input_tokens or 0, event.output_tokens or 0
        cached = min(event.cached_tokens or 0, inputs)
        prices = self.model.get_prices(datetime.now(UTC) if event.ts is None else datetime.fromtimestamp(event.ts, UTC))
        threshold = next((start for start in self._thresholds if inputs > start), 0)
        if (rates := self._rates.get((id(prices), threshold))) is None:
            try:
                rates = self._rates[id(prices), threshold] = _rates_from(prices, threshold + 1)
            except ValueError:
                return None
        cost = float(rates.call + rates.input * inputs + rates.output * outputs + rates.cached * cached)
        # Zero means that no usage was reported, or that the model is not sold by the token.
        return cost if 0 < cost <= limits.USD_PER_CALL else None


def price(event: Event) -> Event:
    """Fill in a model call's `cost_usd` and `context_window` where the sender gave none and the model is known."""
    if event.kind != "llm" or not event.model or not (tariff := _find(event.model)):
        return event
    cost = event.cost_usd if event.cost_usd is not None else tariff.cost(event)
    return replace(event, cost_usd=cost, context_window=event.context_window or tariff.model.context_window)


def is_unpriced(event: Event) -> bool:
    """Whether this is a call that cost an unknown amount. One that failed before using a token cost nothing."""
    free_failure = event.error and not (event.input_tokens or event.output_tokens)
    return event.kind == "llm" and event.cost_usd is None and not free_failure


def load_prices() -> None:
    """Read the table now. It takes a second or two, which the first request should not have to wait for."""
    price(Event(trace_id="", kind="llm", model="gpt-4o", input_tokens=1))


def _rates_from(prices: "ModelPrice", least: int) -> _Rates:
    """The rates of the tier that begins at `least` input tokens."""
    from genai_prices import Usage

    def total(inputs: int, outputs: int, cached: int) -> Decimal:
        usage = Usage(input_tokens=inputs, output_tokens=outputs, cache_read_tokens=cached)
        return prices.calc_price(usage)["total_price"]

    base = total(least, 0, 0)
    per_input = total(least + 1, 0, 0) - base
    return _Rates(base - per_input * least, per_input, total(least, 1, 0) - base, total(least, 0, 1) - base)


@lru_cache(maxsize=1024)
def _find(name: str) -> _Tariff | None:
    from genai_prices.data_snapshot import get_snapshot

    if _SELF_HOSTED.search(name) or _LOCAL_TAG.fullmatch(name):
        return None
    readings: list[tuple[str, str | None]] = [(name, None)]
    if prefixed := _PROVIDER_PREFIX.fullmatch(name):
        readings += [(prefixed[2], prefixed[1].lower()), (name.rpartition("/")[2], None)]
    readings.append((name, "aws"))
    for model, provider in readings:
        try:
            return _Tariff(get_snapshot().find_provider_model(model, None, provider, None)[1])
        except LookupError:
            continue
    return None
