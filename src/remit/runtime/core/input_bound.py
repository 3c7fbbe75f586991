"""The most tokens that a request's input can be. The loop and the gateway both hold money by it."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import orjson

from remit.providers.catalog import Model
from remit.providers.clients import Clients
from remit.providers.dialects.base import MALFORMED, Json, Wire, tokens
from remit.providers.types import ProviderError

# Chat templates and providers' own tool instructions add tokens that aren't in the request's bytes.
MARGIN_TOKENS = 512
_COUNT_SECONDS = 30


@dataclass(frozen=True, slots=True, eq=False)
class Measured:
    """An answered request. `tokens` is what the provider reported, with any reasoning that may be sent back."""

    size: int
    tokens: int


def from_size(size: int, extends: Measured | None = None) -> int:
    """No tokenizer makes more than one token of a byte. Where a request extends another, only its new bytes count."""
    return (extends.tokens + max(0, size - extends.size) if extends else size) + MARGIN_TOKENS


async def from_provider(
    clients: Clients, model: Model, wire: Wire, body: Json, headers: Mapping[str, str] | None = None
) -> int | None:
    """The bound by the provider's own count, which is free but takes a request. None if it gives no count."""
    with contextlib.suppress(ProviderError, TimeoutError, *MALFORMED):
        if counting := wire.counting(body):
            path, counted = counting
            async with (
                asyncio.timeout(_COUNT_SECONDS),
                clients.open(model, path, orjson.dumps(counted), headers=headers) as response,
            ):
                if count := tokens(orjson.loads(await response.read()), "input_tokens"):
                    return count + MARGIN_TOKENS
    return None
