"""What a wire dialect provides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from remit.providers.catalog import Model
from remit.providers.types import Message, Reply, ToolSchema


@dataclass(frozen=True, slots=True)
class Request:
    model: Model
    system: str
    tools: Sequence[ToolSchema]
    items: Sequence[Any]  # what `encode` returned for each message, already serialised as orjson fragments
    messages: Sequence[Message]  # the same history, for a dialect that must look at it
    max_output: int
    last_turn: bool


class Dialect(Protocol):
    path: str

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        """One message as wire items. Each is encoded once, however long the history grows."""

    def body(self, request: Request) -> Mapping[str, Any]: ...

    def parse(self, body: Any) -> Reply:
        """May raise `MALFORMED` errors for a body that isn't a reply."""


MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


def tokens(source: Any, key: str) -> int:
    """A count from a provider's usage, where any part may be missing or null."""
    value = source.get(key) if isinstance(source, dict) else None
    return min(int(value), 2**29) if isinstance(value, int | float) and value > 0 else 0
