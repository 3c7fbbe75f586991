"""From `provider:name` to everything needed to call and price a model."""

import importlib.util
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from remit.domain.errors import Invalid
from remit.domain.money import Caps
from remit.domain.parsing import suggest
from remit.providers import prices, scripted
from remit.settings import DialectName, ModelConfig, Settings

EMBEDDED_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
DEFAULT_MAX_OUTPUT = 8192
_SHORT_OUTPUT = re.compile(r"gpt-3\.5|gpt-4-(turbo|\d+-preview)|gpt-4o-2024-05-13|claude-3-(haiku|opus)")
_SHORT_MAX_OUTPUT = 4096  # those models refuse a higher cap
_DEAR_TIERS = ("fast", "priority")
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


_OPENAI = ("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
BUILT_IN = {
    "openai": Provider("openai", "openai-responses", *_OPENAI),
    "openai-chat": Provider("openai", "openai-chat", *_OPENAI),
    "anthropic": Provider(
        "anthropic", "anthropic", "https://api.anthropic.com", "ANTHROPIC_BASE_URL", ("ANTHROPIC_API_KEY",)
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

    @property
    def service_tier(self) -> str | None:
        """The tier that its options ask for. Anthropic's dearer one is called a speed."""
        return self.options.get("speed") or self.options.get("service_tier")

    def price(self, service_tier: str | None = None) -> prices.Price | None:
        return self.fixed_price or prices.listed(self.provider.id, self.name, service_tier)

    def require_price(self, caps: Caps) -> None:
        if caps.needs_price and self.price() is None:
            raise Invalid(unpriced_message(self.spec), code="unpriced_model")

    def require_tier(self, service_tier: str | None) -> None:
        """A dearer tier that the price list doesn't know would be held and booked at the usual price."""
        if (
            service_tier in _DEAR_TIERS
            and not self.fixed_price
            and (usual := self.price())
            and usual == self.price(service_tier)
        ):
            raise Invalid(
                f"{self.spec} has no known price in the {service_tier} tier. "
                f'Use the usual tier, or put that price under [prices."{self.spec}"] in config.toml.',
                code="unpriced_model",
            )

    def require_key(self) -> None:
        if self.provider.key_envs and not self.api_key:
            raise Invalid(f"{self.spec} needs a key. Set {self.provider.key_envs[0]}.", code="missing_key")


def unpriced_message(spec: str) -> str:
    return (
        f'{spec} has no known price, so a dollar budget can\'t hold. Add [prices."{spec}"] with input and output '
        "(dollars per million tokens) to config.toml, or set a token budget (--budget-tokens) instead."
    )


def providers(settings: Settings) -> dict[str, Provider]:
    configured = {
        name: Provider(name, p.dialect, p.base_url, None, (p.api_key_env,) if p.api_key_env else (), p.local)
        for name, p in settings.providers.items()
    }
    return BUILT_IN | configured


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


def resolve(spec: str, settings: Settings) -> Model:
    provider, name = provider_of(spec, settings), spec.partition(":")[2]
    config, price = _entry(settings.models, spec) or _NO_CONFIG, _entry(settings.prices, spec)
    window = config.context_window or (None if provider.local else prices.context_window(provider.id, name))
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
        native_tools=config.native_tools,
        options=config.options,
        images=config.images,
        pdfs=config.pdfs,
        image_tokens=config.image_tokens,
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
