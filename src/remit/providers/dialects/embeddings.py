"""OpenAI's embeddings, which the gateway meters like any other call."""

from collections.abc import Iterator
from typing import Any

from remit.providers.catalog import Model
from remit.providers.dialects.base import Json, Terms
from remit.providers.dialects.chat import ChatCompletions
from remit.providers.types import Message, Reply


class Embeddings(ChatCompletions):
    """They report their usage as Chat Completions does, and have no conversation and no output."""

    path = "/embeddings"

    def terms(self, body: Json) -> Terms:
        return Terms(max_output=0)

    def backwards(self, body: Json) -> Iterator[Message]:
        return iter(())

    def cap(self, body: Json, model: Model, max_output: int) -> None:
        pass

    def parse(self, body: Any) -> Reply:
        count = len(body["data"])
        return Reply(reasoning=f"Embedded {count:,} input{'s' * (count != 1)}.", usage=self.usage(body))
