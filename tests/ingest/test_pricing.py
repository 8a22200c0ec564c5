from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot

from monitor.events import Event
from monitor.ingest.pricing import _Tariff, is_unpriced, price


def call(model, **fields):
    return price(Event(trace_id="t", kind="llm", model=model, **{"input_tokens": 1000, "output_tokens": 100, **fields}))


@pytest.mark.parametrize("model", ["gpt-4o", "GPT-4o", "gpt-4o-2024-08-06", "openai/gpt-4o", "openai:gpt-4o"])
def test_a_model_is_priced_however_a_framework_spells_it(model):
    assert call(model).cost_usd == pytest.approx(0.0035)


def test_cached_tokens_are_part_of_the_input_and_cheaper():
    assert call("gpt-4o", cached_tokens=1000).cost_usd == pytest.approx(0.00225)
    assert call("gpt-4o", cached_tokens=5000).cost_usd == pytest.approx(0.00225)


def test_the_senders_own_cost_holds():
    assert call("gpt-4o", cost_usd=0.0).cost_usd == 0


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "our-own-model"},
        {"model": None},
        {"model": "ollama/deepseek-chat"},
        {"model": "ollama_chat/deepseek-r1"},
        {"model": "litellm/ollama/deepseek-r1"},
        *({"model": f"deepseek-r1:{tag}"} for tag in ("7b", "1.5B", "8x7b", "latest", "14b-qwen-distill-q4_K_M")),
        {"model": "gpt-4o", "input_tokens": None, "output_tokens": None},
    ],
)
def test_an_unknown_cost_is_unpriced(fields):
    assert call(**fields).cost_usd is None
    assert is_unpriced(call(**fields))


def test_a_call_that_failed_before_using_tokens_is_not_unpriced():
    assert not is_unpriced(call("gpt-4o", input_tokens=None, output_tokens=None, error="429"))


def test_remembered_rates_give_the_librarys_own_answer_for_every_model():
    usages = [(0, 0, 0), (0, 7, 0), (1234, 56, 789), (200_000, 5, 0), (200_001, 5, 100), (10**7, 10**7, 10**6)]
    times = [datetime(2024, 1, 1, 3, tzinfo=UTC), datetime(2026, 12, 1, 20, tzinfo=UTC)]
    for provider in get_snapshot().providers:
        for model in provider.models:
            tariff = _Tariff(model)
            for when in times if isinstance(model.prices, list) else times[:1]:
                for inputs, outputs, cached in usages:
                    usage = Usage(input_tokens=inputs, output_tokens=outputs, cache_read_tokens=cached)
                    expected = model.calc_price(usage, provider, genai_request_timestamp=when).total_price
                    tokens = {"input_tokens": inputs, "output_tokens": outputs, "cached_tokens": cached}
                    event = Event(trace_id="t", kind="llm", ts=when.timestamp(), **tokens)
                    assert tariff.cost(event) == (float(expected) or None), (model.id, usage)
