"""What a wire dialect provides."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from remit.domain.attachments import Attachment
from remit.domain.errors import Invalid
from remit.domain.ledger import FLOOR_TOKENS
from remit.providers.catalog import Model
from remit.providers.dialects.streams import Stream
from remit.providers.types import Message, Reply, ToolSchema, Usage
from remit.providers.vision import MOST_IMAGE_TOKENS

Json = dict[str, Any]
MALFORMED = (ValueError, LookupError, TypeError, AttributeError)
_MAX_TOKENS = 2**28  # so that the sum of a usage's buckets fits a column


@dataclass(frozen=True, slots=True)
class Request:
    model: Model
    system: str
    tools: Sequence[ToolSchema]
    items: Sequence[Any]  # what `encode` returned for each message, already serialised as orjson fragments
    messages: Sequence[Message]  # the same history, if the dialect `reads_history`
    max_output: int
    last_turn: bool
    stream: bool = False
    has_pdf: bool = False


class Dialect(Protocol):
    """What the agent loop needs."""

    path: str
    reads_history: bool  # otherwise only the encoded items are kept, which spares the garbage collector

    def encode(self, message: Message) -> Sequence[Mapping[str, Any]]:
        """One message as wire items. Each is encoded once, however long the history grows."""

    def unsigned(self, opaque: Any) -> Any:
        """What of a reply's opaque blocks can still be sent back once the history before it has changed."""

    def body(self, request: Request) -> Mapping[str, Any]: ...

    def parse(self, body: Any) -> Reply:
        """May raise `MALFORMED` errors for a body that isn't a reply."""

    def stream(self, body: Json) -> Stream:
        """A reader for a streamed reply. The loop passes no body."""

    def usage(self, body: Any) -> Usage | None: ...


@dataclass(slots=True)
class Terms:
    """What bears on the cost of somebody else's request, beside its size."""

    max_output: int | None
    min_output: int = FLOOR_TOKENS
    choices: int = 1
    service_tier: str | None = None
    long_cache: bool = False
    hidden_tokens: int = 0  # what the provider adds to the input, less bytes that aren't read as text
    unbounded: bool = False  # it brings in content whose size the request doesn't show

    def add_image(self, data: object) -> None:
        """`data` is the image itself, if the request holds it. A small file can be a large picture."""
        if isinstance(data, str):
            self.hidden_tokens += MOST_IMAGE_TOKENS - len(data)
        else:
            self.unbounded = True


class Wire(Protocol):
    """What the gateway needs to relay somebody else's request. All but `stream` may raise `MALFORMED` errors."""

    path: str
    history: str  # the key of the conversation in a request

    def terms(self, body: Json) -> Terms:
        """Raises `Invalid` for what can't be priced."""

    def backwards(self, body: Json) -> Iterator[Message]:
        """The request's conversation, newest first. The model's own words are left out, but not its turns."""

    def cap(self, body: Json, model: Model, max_output: int) -> None:
        """Make the request keep within `max_output`, and report its usage."""

    def counting(self, body: Json) -> tuple[str, Json] | None:
        """The path and body that ask the provider how many input tokens the request has."""

    def stream(self, body: Json) -> Stream:
        """A reader for the streamed reply to a request, as the client wrote it."""

    def parse(self, body: Any) -> Reply: ...

    def usage(self, body: Any) -> Usage | None: ...


def tokens(source: Any, key: str) -> int:
    """A count from a provider's usage, where any part may be missing or null."""
    value = source.get(key) if isinstance(source, dict) else None
    return int(min(value, _MAX_TOKENS)) if isinstance(value, int | float) and value > 0 else 0


def word(source: Any, key: str) -> str | None:
    value = source.get(key) if isinstance(source, dict) else None
    return value if isinstance(value, str) else None


def whole(body: Json, key: str) -> int | None:
    """A count from a request. Providers may read "9" or 9.0 as a number, so only plain ones pass."""
    value = body.get(key)
    if value is not None and (type(value) is not int or not 0 <= value <= _MAX_TOKENS):
        raise Invalid(f"{key} must be a whole number from 0 to {_MAX_TOKENS:,}.")
    return value


def parts(content: Any) -> list[Any]:
    """Content as a list of parts. Every dialect also takes plain text."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def with_files(text: str, files: Sequence[Attachment]) -> Iterator[str | Attachment]:
    """Files come before the words about them, which providers advise. Several are told apart by name."""
    for file in files:
        if len(files) > 1:
            yield f"{file.name}:"
        yield file
    yield text


def text_of(content: Any) -> str:
    """Content for the trace: its text, and the kind of whatever isn't text."""
    return "\n".join(str(part["text"]) if "text" in part else f"[{part.get('type')}]" for part in parts(content))


def cannot_price(what: object) -> Invalid:
    return Invalid(
        f"Remit can't bound the cost of {str(what)[:100]}, so a budget can't hold it. Leave it out of the request.",
        code="cannot_price",
    )


def refuse_keys(body: Json, *keys: str) -> None:
    for key in keys:
        if body.get(key) not in (None, False, []):
            raise cannot_price(key)
