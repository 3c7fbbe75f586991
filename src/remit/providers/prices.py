"""What a call costs, and the most that it can cost. Dollars per million tokens are micro-dollars per token."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

from remit.domain import clock
from remit.providers.types import Usage
from remit.settings import PriceConfig

# A rate's tiers, dearest last: (input tokens above which it reprices the whole call, rate).
Tiers = tuple[tuple[int, Decimal], ...]
# Each bucket's rate is the first of these that the price list has.
_RATE_KEYS = {
    "fresh": ("input_mtok",),
    "cache_read": ("cache_read_mtok", "input_mtok"),
    "cache_write": ("cache_write_mtok", "input_mtok"),
    "cache_write_1h": ("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"),
    "output": ("output_mtok",),
}
# A model that also writes these does so at far higher rates, and usage doesn't set them apart.
_OTHER_OUTPUT = ("output_image_mtok", "output_audio_mtok", "output_video_mtok", "output_reasoning_mtok")

# Service tiers that cost no more than the usual price. A reply may also name capacity that was paid for in advance.
USUAL_TIERS = frozenset((None, "", "auto", "default", "standard", "on_demand", "unspecified", "flex"))
PREPAID_TIERS = frozenset(("scale", "provisioned", "free"))
UNKNOWN_TIER_FACTOR = Decimal(6)  # the dearest there is: OpenAI's ultrafast
REGION_FACTOR = Decimal("1.1")  # for inference that stays in one region, at Anthropic and at OpenAI


@dataclass(frozen=True)
class Price:
    rates: Mapping[str, Tiers] = field(default_factory=dict)
    fee_micros: int = 0  # per request

    def _rate(self, bucket: str, input_tokens: int) -> Decimal:
        rate = Decimal(0)
        for start, tier_rate in self.rates.get(bucket, ()):
            if input_tokens > start:
                rate = tier_rate
        return rate

    def cost(self, usage: Usage) -> int:
        """Micro-dollars, rounded up."""
        size = usage.input
        total = sum(count * self._rate(bucket, size) for bucket in _RATE_KEYS if (count := getattr(usage, bucket)))
        return max(math.ceil(total) + self.fee_micros, usage.charged_micros)

    def times(self, factor: Decimal) -> "Price":
        if factor not in self._multiples:
            rates = {name: tuple((start, rate * factor) for start, rate in each) for name, each in self.rates.items()}
            self._multiples[factor] = Price(rates, math.ceil(self.fee_micros * factor))
        return self._multiples[factor]

    @cached_property
    def _multiples(self) -> "dict[Decimal, Price]":
        return {Decimal(1): self}

    def worst_rates(self, input_tokens: int, *, long_cache: bool = False) -> tuple[float, float]:
        """The dearest input and output rates that a call of at most this size can meet."""
        return next(rates[long_cache] for start, rates in self._worst_tiers if input_tokens > start)

    @cached_property
    def _worst_tiers(self) -> list[tuple[int, list[tuple[float, float]]]]:
        """Each size at which a rate changes, largest first, with the rates for the short cache and the long one."""

        def dearest(size: int, *buckets: str) -> float:
            tiers = (tier for bucket in buckets for tier in self.rates.get(bucket, ()))
            return float(max((rate for start, rate in tiers if start <= size), default=0))

        starts = sorted({-1, *(start for tiers in self.rates.values() for start, _ in tiers)}, reverse=True)
        writes = ("cache_write", "cache_write_1h")
        return [
            (start, [(dearest(start, "fresh", "cache_read", write), dearest(start, "output")) for write in writes])
            for start in starts
        ]


FREE = Price()


def configured(config: PriceConfig, *, dear_cache: bool = False) -> Price:
    """`dear_cache`: writing to the cache costs more than plain input, as at Anthropic, unless the config says not."""
    usual = {"cache_write": config.input * Decimal("1.25"), "cache_write_1h": config.input * 2} if dear_cache else {}
    return _from_list({f"{name}_mtok": rate for name, rate in (usual | config.model_dump(exclude_none=True)).items()})


def listed(provider_id: str, name: str, service_tier: str | None = None) -> Price | None:
    """The price in genai-prices' bundled data. Some change with the date or the hour."""
    return _listed(provider_id, name, service_tier, int(clock.now().timestamp()) // 900 * 900)


@lru_cache(maxsize=1024)
def _listed(provider_id: str, name: str, service_tier: str | None, moment: int) -> Price | None:
    if (info := _find(provider_id, name)) is None:
        return None
    context = {"service_tier": service_tier, "speed": service_tier} if service_tier else None
    prices = vars(info.get_prices(datetime.fromtimestamp(moment, UTC), context))
    by_token = prices.get("input_mtok") is not None or not any(prices.values())
    return _from_list(prices) if by_token and not any(map(prices.get, _OTHER_OUTPUT)) else None


def listed_tier(provider_id: str, name: str, service_tier: str) -> Price | None:
    """The price of a tier, if the list gives it one of its own."""
    usual = listed(provider_id, name)
    found = (listed(provider_id, name, tier) for tier in names_of(service_tier))
    return next((price for price in found if price != usual), None)


def names_of(service_tier: str) -> tuple[str, ...]:
    """OpenAI may answer a request for either of two tiers with the other's name."""
    return {"fast": ("fast", "priority"), "priority": ("priority", "fast")}.get(service_tier, (service_tier,))


def context_window(provider_id: str, name: str) -> int | None:
    info = _find(provider_id, name)
    return info.context_window if info else None


@lru_cache(maxsize=1024)
def _find(provider_id: str, name: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    try:
        return get_snapshot().find_provider_model(name, None, provider_id, None)[1]
    except LookupError:
        return None


def _from_list(prices: Mapping[str, Any]) -> Price:
    rates: dict[str, Tiers] = {}
    for bucket, keys in _RATE_KEYS.items():
        rate = next((prices[key] for key in keys if prices.get(key) is not None), Decimal(0))
        if isinstance(rate, Decimal):
            rates[bucket] = ((-1, rate),)
        else:
            rates[bucket] = ((-1, rate.base), *((tier.start, tier.price) for tier in rate.tiers))
    return Price(rates, math.ceil((prices.get("requests_kcount") or 0) * 1000))
