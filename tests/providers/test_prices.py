"""Every provider's usage lands in the same buckets, each priced once, and no usage costs more than its hold."""

import math
from dataclasses import replace

import genai_prices
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from remit.domain.errors import Invalid
from remit.providers import catalog, prices
from remit.providers.dialects import DIALECTS
from remit.providers.types import Usage
from remit.runtime.core.meter import worst_case
from remit.settings import Settings

LISTED = [("openai", "gpt-6.1-sol"), ("anthropic", "claude-sonnet-5-5"), ("google", "gemini-2.5-pro")]
# One call: 100 fresh input tokens, 9,900 cached, and 500 of output, of which 300 are reasoning.
CHAT = {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": 9900}, "total_tokens": 10_500}
ONE_CALL = {
    "chat": ("openai-chat", CHAT | {"completion_tokens": 500, "completion_tokens_details": {"reasoning_tokens": 300}}),
    "gemini": ("openai-chat", CHAT | {"completion_tokens": 200}),
    "responses": (
        "openai-responses",
        {
            "input_tokens": 10_000,
            "input_tokens_details": {"cached_tokens": 9900},
            "output_tokens": 500,
            "output_tokens_details": {"reasoning_tokens": 300},
            "total_tokens": 10_500,
        },
    ),
    "messages": ("anthropic", {"input_tokens": 100, "cache_read_input_tokens": 9900, "output_tokens": 500}),
}
counts = st.integers(0, 200_000)


def resolve(spec):
    return catalog.resolve(spec, Settings.load())


@pytest.mark.parametrize(("dialect", "raw"), ONE_CALL.values(), ids=ONE_CALL)
def test_one_call_costs_the_same_in_every_format(configure, dialect, raw):
    configure('[prices."openai:m"]\ninput = 2\ncache_read = 0.1\noutput = 10')

    usage = DIALECTS[dialect].usage({"usage": raw})

    assert usage == Usage(fresh=100, cache_read=9900, output=500, raw=raw)
    assert resolve("openai:m").price().cost(usage) == 200 + 990 + 5000


def test_cache_writes_are_split_from_the_input_and_by_lifetime():
    lifetimes = {"cache_creation_input_tokens": 50, "cache_creation": {"ephemeral_1h_input_tokens": 20}}
    anthropic = DIALECTS["anthropic"].usage({"usage": {"input_tokens": 7, **lifetimes}})
    details = {"cached_tokens": 3, "cache_write_tokens": 50}
    openai = DIALECTS["openai-responses"].usage({"usage": {"input_tokens": 60, "input_tokens_details": details}})

    assert replace(anthropic, raw=None) == Usage(fresh=7, cache_write=30, cache_write_1h=20)
    assert replace(openai, raw=None) == Usage(fresh=7, cache_read=3, cache_write=50)


def test_an_anthropic_price_without_cache_rates_gets_anthropic_s(configure):
    configure('[prices."anthropic:m"]\ninput = 4\noutput = 0\n[prices."openai:m"]\ninput = 4\noutput = 0')
    usage = Usage(cache_write=10, cache_write_1h=100)

    assert [resolve(spec).price().cost(usage) for spec in ("anthropic:m", "openai:m")] == [50 + 800, 440]


def test_openrouter_s_own_figure_is_booked_if_it_is_higher(configure):
    configure('[prices."openrouter:m"]\ninput = 1\noutput = 1')

    def cost(dollars):
        raw = {"prompt_tokens": 90, "completion_tokens": 10, "cost": dollars, "is_byok": False}
        return resolve("openrouter:m").price().cost(DIALECTS["openai-chat"].usage({"usage": raw}))

    assert (cost(0.000123), cost(0)) == (123, 100)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.sampled_from(LISTED), st.sampled_from([None, "priority", "flex"]), counts, counts, counts, counts)
def test_listed_prices_agree_with_the_library_and_stay_within_the_hold(listed, tier, fresh, read, stored, output):
    (provider, name), usage = listed, Usage(fresh, read, stored, 0, output)
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=usage.input, cache_read_tokens=read, cache_write_tokens=stored, output_tokens=output
        ),
        name,
        provider_id=provider,
        price_context={"service_tier": tier} if tier else None,
    )
    model = catalog.resolve(f"{provider}:{name}", Settings.model_construct())

    assume(tier != "priority" or prices.listed_tier(provider, name, tier))  # otherwise it is refused

    cost = model.price(tier).cost(usage)

    assert cost == math.ceil(theirs.total_price * 10**6)
    assert cost <= worst_case(model, usage.input, output, service_tier=tier).worst(output)[0]


@pytest.mark.parametrize("spec", ["openai:no-such-model", "openai:whisper-1", "google:gemini-2.5-flash-image"])
def test_a_model_that_is_unlisted_or_not_priced_by_text_tokens_has_no_price(spec):
    assert resolve(spec).price() is None


def test_a_dearer_tier_needs_a_price_of_its_own():
    resolve("openai:gpt-6.1-sol").require_tier("priority")

    with pytest.raises(Invalid, match="no known price in the fast tier"):
        resolve("anthropic:claude-haiku-4-5").require_tier("fast")


def test_a_provider_from_the_config_is_listed_under_its_name_or_free_if_local(configure):
    configure('[providers.deepseek]\nbase_url = "https://example.com"')
    configure('[providers.lab]\nbase_url = "http://example.com"\nlocal = true')
    usage = Usage(fresh=10**6)

    assert resolve("deepseek:deepseek-chat").price().cost(usage) > 0
    assert resolve("lab:any").price().cost(usage) == resolve("ollama:llama3:8b").price().cost(usage) == 0
