"""From `provider:name` to everything needed to call and price a model."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from remit.domain.errors import Invalid
from remit.domain.money import Caps
from remit.domain.parsing import suggest
from remit.providers import prices, scripted
from remit.providers.types import Usage
from remit.settings import DialectName, ModelConfig, Settings

EMBEDDED_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
DEFAULT_MAX_OUTPUT = 8192
_SHORT_OUTPUT = re.compile(r"gpt-3\.5|gpt-4-(turbo|\d+-preview)|gpt-4o-2024-05-13|claude-3-(haiku|opus)")
_SHORT_MAX_OUTPUT = 4096  # those models refuse a higher cap
_REGIONAL_HOST = re.compile(r"\s*https://[a-z]{2}\.api\.openai\.com\b")
_NO_CONFIG = ModelConfig.model_construct()
T = TypeVar("T")


@dataclass(frozen=True)
class Provider:
    id: str  # also names its credential: dialects that share a key share a rate limit
    dialect: DialectName
    base_url: str
    base_url_env: str | None = None
    key_envs: tuple[str, ...] = ()
    local: bool = False
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    headers_env: str | None = None


_OPENAI = ("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
BUILT_IN = {
    "openai": Provider("openai", "openai-responses", *_OPENAI, headers_env="OPENAI_CUSTOM_HEADERS"),
    "openai-chat": Provider("openai", "openai-chat", *_OPENAI, headers_env="OPENAI_CUSTOM_HEADERS"),
    "anthropic": Provider(
        "anthropic",
        "anthropic",
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY",),
        headers_env="ANTHROPIC_CUSTOM_HEADERS",
    ),
    "google": Provider(
        "google",
        "openai-chat",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_BASE_URL",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
    "openrouter": Provider(
        "openrouter", "openai-chat", "https://openrouter.ai/api/v1", "OPENROUTER_BASE_URL", ("OPENROUTER_API_KEY",)
    ),
    "ollama": Provider("ollama", "openai-chat", "http://127.0.0.1:11434/v1", "OLLAMA_BASE_URL", local=True),
    "local": Provider("local", "openai-chat", "", local=True),
}
SCRIPTED = Provider(scripted.PROVIDER, "openai-chat", "", local=True)


@dataclass(frozen=True)
class Model:
    spec: str
    name: str
    provider: Provider
    base_url: str
    api_key: str | None = field(repr=False)
    fixed_price: prices.Price | None
    context_window: int | None
    max_output: int
    native_tools: bool | None  # None: yes, unless an embedded model's chat template says otherwise
    options: dict[str, Any]
    images: bool | None = None  # None: as `vision` judges
    pdfs: bool | None = None
    image_tokens: int | None = None
    output_is_fixed: bool = False  # its owner set `max_output`, or it is all that the model takes
    stream: bool = True
    service_tier: str | None = None  # that calls ask for: the options' own, or a gateway request's
    regional: bool = False  # its calls stay in one region, which costs more
    free_options: tuple[str, ...] = ()
    truncates: bool = False  # its server drops what doesn't fit the window, without an error

    @cached_property
    def is_billed(self) -> bool:
        return self.price() not in (None, prices.FREE)

    def price(self, service_tier: str | None = None) -> prices.Price | None:
        """A tier with no known price is taken for the dearest that any provider has."""
        if known := self._known_price(service_tier):
            return known
        usual = self._known_price(None)
        return usual and usual.times(prices.UNKNOWN_TIER_FACTOR)

    def _known_price(self, tier: str | None) -> prices.Price | None:
        """A configured price is for the usual tiers, and for the one in the options."""
        fixed = self.fixed_price
        if tier is None or tier in prices.USUAL_TIERS or tier in prices.PREPAID_TIERS:
            return fixed or prices.listed(self.provider.id, self.name, tier)
        if fixed and (fixed is prices.FREE or tier_in(self.options) in prices.names_of(tier)):
            return fixed
        listed = prices.listed_tier(self.provider.id, self.name, tier)
        return max(listed, fixed, key=_output_rate) if listed and fixed else listed

    def worst_price(self, service_tier: str | None) -> prices.Price | None:
        """An Anthropic workspace can keep inference in the US, which shows only once a call has been billed."""
        is_claude = self.provider.dialect == "anthropic" and "claude" in self.name.lower()
        price, regional = self.price(service_tier), is_claude or self.regional or self._in_region
        return price.times(prices.REGION_FACTOR) if price and regional else price

    def cost(self, usage: Usage) -> tuple[int | None, bool]:
        """What a call cost, and whether that is an estimate."""
        tier = usage.service_tier or self.service_tier
        known = self._known_price(tier)
        price = known or self.price(None if usage.charged_micros else tier)
        if price is None:
            return None, False
        if usage.regional or self.regional or self._in_region:
            price = price.times(prices.REGION_FACTOR)
        return price.cost(usage), not (known or usage.charged_micros)

    @cached_property
    def _in_region(self) -> bool:
        return bool(_REGIONAL_HOST.match(self.base_url)) and self.gpt_version >= (5, 4)

    @cached_property
    def gpt_version(self) -> tuple[int, int]:
        """(0, 0) for any other model."""
        found = re.match(r"gpt-(\d)(?:\.(\d+))?(?!\d)", self.name)
        return (int(found[1]), int(found[2] or 0)) if found else (0, 0)

    @cached_property
    def leaves_tier_open(self) -> bool:
        """Whether a call that names no tier could be served in a dearer one, without the options saying that it may."""
        if self.provider.id != "openai" or self.options.get("service_tier") == "auto":
            return False
        return bool(prices.listed_tier("openai", self.name, "priority"))

    def is_dearer(self, tier: str | None, than: str | None) -> bool:
        return tier != than and _output_rate(self.price(tier)) > _output_rate(self.price(than))

    def require_price(self, caps: Caps) -> None:
        if caps.needs_price and self.price() is None:
            raise Invalid(unpriced_message(self.spec), code="unpriced_model")

    def require_tier(self, tier: str | None) -> None:
        if tier in prices.USUAL_TIERS or not self.is_billed or (self.fixed_price and tier == tier_in(self.options)):
            return
        if tier in prices.PREPAID_TIERS or not self._known_price(tier):
            raise Invalid(
                f"{self.spec} has no known price in the {str(tier)[:100]} tier. Use the usual tier or, in config.toml, "
                f'put that price under [prices."{self.spec}"] and that tier in the options of [models."{self.spec}"].',
                code="unpriced_model",
            )

    def require_key(self) -> None:
        if self.provider.key_envs and not self.api_key:
            raise Invalid(f"{self.spec} needs a key. Set {self.provider.key_envs[0]}.", code="missing_key")


def tier_in(options: Mapping[str, Any]) -> str | None:
    """Anthropic's dearer tier is called a speed. Its `service_tier` only chooses capacity that is paid for."""
    named = (str(options[key]) for key in ("speed", "service_tier") if options.get(key) not in (None, "standard_only"))
    return min(named, key=prices.USUAL_TIERS.__contains__, default=None)


def _output_rate(price: prices.Price | None) -> float:
    return price.worst_rates(0)[1] if price else 0


def unpriced_message(spec: str) -> str:
    return (
        f'{spec} has no known price, so a dollar budget can\'t hold. Add [prices."{spec}"] with input and output '
        "(dollars per million tokens) to config.toml, or set a token budget (--budget-tokens) instead."
    )


def providers(settings: Settings) -> dict[str, Provider]:
    known = dict(BUILT_IN)
    for name, p in settings.providers.items():
        if p.base_url is None:
            for each in (each for each, built_in in BUILT_IN.items() if name in (each, built_in.id)):
                known[each] = replace(known[each], headers=(*known[each].headers, *p.headers.items()))
    for name, p in settings.providers.items():
        if p.base_url is not None:
            key_envs = (p.api_key_env,) if p.api_key_env else ()
            known[name] = Provider(name, p.dialect, p.base_url, None, key_envs, p.local, (*p.headers.items(),))
    return known


def provider_of(spec: str, settings: Settings) -> Provider:
    prefix, _, name = spec.partition(":")
    known = providers(settings)
    if prefix == SCRIPTED.id and prefix not in known and scripted.find(name):
        return SCRIPTED
    if prefix not in known or not name:
        raise Invalid(
            f"Unknown model {spec[:100]!r}.{suggest(prefix, known) if name else ''} "
            f"Write provider:name, where the provider is one of {', '.join(known)}.",
            code="unknown_model",
        )
    return known[prefix]


def resolve(spec: str, settings: Settings, window: int | None = None) -> Model:
    """`window` is the one that its server runs it with, if that is known."""
    provider, name = provider_of(spec, settings), spec.partition(":")[2]
    config, price = _entry(settings.models, spec) or _NO_CONFIG, _entry(settings.prices, spec)
    window = window or config.context_window or (None if provider.local else prices.context_window(provider.id, name))
    fixed = prices.FREE if provider.local else None
    if provider is SCRIPTED:
        fixed, window = scripted.find(name).price, scripted.find(name).context_window
    return Model(
        spec=spec,
        name=name,
        provider=provider,
        base_url=os.environ.get(provider.base_url_env or "") or provider.base_url,
        api_key=next((key.strip() for env in provider.key_envs if (key := os.environ.get(env))), None),
        fixed_price=prices.configured(price, dear_cache=provider.dialect == "anthropic") if price else fixed,
        context_window=window,
        max_output=config.max_output_tokens or _default_output(name, window, config.options),
        output_is_fixed=bool(config.max_output_tokens or _SHORT_OUTPUT.match(name)),
        native_tools=config.native_tools,
        options=config.options,
        images=config.images,
        pdfs=config.pdfs,
        image_tokens=config.image_tokens,
        stream=config.stream,
        service_tier=tier_in(config.options),
        regional=config.options.get("inference_geo") == "us",
        free_options=tuple(settings.free_options),
    )


def _entry(table: Mapping[str, T], spec: str) -> T | None:
    """What the config says of a model. OpenAI's are the same models in either dialect."""
    prefix, _, name = spec.partition(":")
    twin = {"openai": "openai-chat", "openai-chat": "openai"}.get(prefix)
    return table.get(spec) or table.get(f"{twin}:{name}")


def _default_output(name: str, window: int | None, options: Mapping[str, Any]) -> int:
    thinking = options.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    most = _SHORT_MAX_OUTPUT if _SHORT_OUTPUT.match(name) else DEFAULT_MAX_OUTPUT
    return min(most, window // 4 if window else most) + (budget if isinstance(budget, int) else 0)


def choose(spec: str | None, settings: Settings) -> str:
    """The model that was named, or else the embedded one. A key that happens to be set never picks one."""
    if chosen := spec or settings.model:
        provider_of(chosen, settings)
        return chosen
    if importlib.util.find_spec("xllamacpp") is None:
        raise Invalid(
            "No model is named. Pass --model provider:name or set REMIT_MODEL, "
            "or install Remit with its `local` extra to use the embedded model.",
            code="no_model",
        )
    return EMBEDDED_MODEL


def keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """The provider keys in this process's environment, by variable."""
    for provider in providers(settings).values():
        yield from ((env, key.strip()) for env in provider.key_envs if (key := os.environ.get(env)))
