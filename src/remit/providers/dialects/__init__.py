"""The wire dialects."""

from remit.domain.errors import Invalid
from remit.providers.catalog import Model
from remit.providers.dialects.base import MALFORMED, Dialect
from remit.providers.dialects.chat import ChatCompletions, DeepSeek, Gemini
from remit.providers.dialects.constrained import Constrained
from remit.providers.dialects.messages import Messages
from remit.providers.dialects.options import require_known
from remit.providers.dialects.responses import Responses

DIALECTS: dict[str, ChatCompletions | Responses | Messages] = {
    "openai-chat": ChatCompletions(),
    "openai-responses": Responses(),
    "anthropic": Messages(),
}
_SET_BY_THE_LOOP = (
    *("model", "messages", "input", "system", "instructions", "tools", "stream", "n"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens"),
)


def dialect_for(model: Model) -> Dialect:
    """What the agent loop speaks to a model. Raises `Invalid` if its options would let a call outgrow its hold."""
    if model.options:
        _check_options(model)
    if model.native_tools is False and model.provider.dialect == "openai-chat":
        return Constrained()
    if model.provider.dialect == "openai-chat" and "deepseek" in f"{model.provider.id} {model.base_url}".lower():
        return DeepSeek()
    return Gemini() if model.provider.id == "google" else DIALECTS[model.provider.dialect]


def _check_options(model: Model) -> None:
    wire, where = DIALECTS[model.provider.dialect], f'options of [models."{model.spec}"]'
    if taken := [name for name in _SET_BY_THE_LOOP if name in model.options]:
        hint = " Set max_output_tokens beside them." if taken[0].startswith("max_") else ""
        raise Invalid(f"The {where} can't set {taken[0]}: Remit does. Remove it.{hint}")
    try:
        terms = wire.terms({**model.options, "model": model.name, wire.history: []})
        require_known(model.options, model)
    except (Invalid, *MALFORMED) as error:
        raise Invalid(f"The {where} can't be used. {error}") from None
    model.require_tier(terms.service_tier)
    if terms.unbounded or terms.long_cache:
        raise Invalid(f"The {where} bring in stored content or a one-hour cache, which runs don't hold for. Remove it.")
