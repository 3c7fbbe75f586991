"""The wire dialects."""

from remit.providers.catalog import Model
from remit.providers.dialects.base import Dialect
from remit.providers.dialects.chat import ChatCompletions

DIALECTS: dict[str, Dialect] = {"openai-chat": ChatCompletions()}


def dialect_for(model: Model) -> Dialect:
    return DIALECTS[model.provider.dialect]
