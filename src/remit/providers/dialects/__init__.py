"""The wire dialects."""

from remit.providers.catalog import Model
from remit.providers.dialects.base import Dialect
from remit.providers.dialects.chat import ChatCompletions, Gemini
from remit.providers.dialects.constrained import Constrained
from remit.providers.dialects.messages import Messages
from remit.providers.dialects.responses import Responses

DIALECTS: dict[str, Dialect] = {
    "openai-chat": ChatCompletions(),
    "openai-responses": Responses(),
    "anthropic": Messages(),
}


def dialect_for(model: Model) -> Dialect:
    """What the agent loop speaks to a model."""
    if model.native_tools is False and model.provider.dialect == "openai-chat":
        return Constrained()
    return Gemini() if model.provider.id == "google" else DIALECTS[model.provider.dialect]
