"""A conversation in no provider's format."""

from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from remit.domain.attachments import Attachment

Stop = Literal["end", "length", "refusal", "pause"]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts in buckets that don't overlap. Reasoning is part of `output`, and priced there."""

    fresh: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    output: int = 0
    service_tier: str | None = None
    raw: dict[str, Any] | None = None
    charged_micros: int = 0  # if the provider says what it charged

    @property
    def input(self) -> int:
        return self.fresh + self.cache_read + self.cache_write + self.cache_write_1h


@dataclass(frozen=True, slots=True)
class ToolSchema:
    name: str
    description: str
    parameters: dict[str, Any]
    incidental: bool = False  # not needed for the job itself, so a small model does better without it


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] | None  # None: the model sent something other than a JSON object
    raw: str = ""  # what it sent instead

    @classmethod
    def decode(cls, call_id: object, name: object, arguments: object) -> "ToolCall":
        """From the wire, where arguments are JSON text or already a value."""
        value = arguments
        if arguments is None or isinstance(arguments, str):
            try:
                value = orjson.loads(arguments or "{}")
            except orjson.JSONDecodeError:
                value = None
        if isinstance(value, dict):
            return cls(str(call_id or ""), str(name or ""), value)
        return cls(str(call_id or ""), str(name or ""), None, str(arguments))

    @property
    def arguments_json(self) -> str:
        # Sorted, since JSONB reorders keys and a resumed run must send the same bytes.
        return orjson.dumps(self.arguments or {}, option=orjson.OPT_SORT_KEYS).decode()


@dataclass(frozen=True, slots=True)
class ToolResult:
    call_id: str
    name: str
    output: str
    is_error: bool = False
    files: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class UserMessage:
    text: str
    files: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class AssistantMessage:
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    opaque: Any = None  # signed or encrypted blocks, as JSON, for the model that issued them


@dataclass(frozen=True, slots=True)
class ToolResults:
    """The results of all the calls in the message before, in the order of the calls."""

    results: tuple[ToolResult, ...]


Message = UserMessage | AssistantMessage | ToolResults


@dataclass(frozen=True, slots=True)
class Reply:
    message: AssistantMessage = field(default_factory=AssistantMessage)
    reasoning: str = ""  # readable reasoning, for the trace only
    stop: Stop = "end"
    usage: Usage | None = None


class ProviderError(Exception):
    """A model call that gave no reply.

    `refused` won't work again as it is. `retry` and `rate_limit` may. `overflow` needs a shorter history.
    None of those is billed. `lost` may have been: the request went out and no answer came back.
    """

    def __init__(
        self,
        kind: Literal["refused", "retry", "rate_limit", "overflow", "lost"],
        message: str,
        *,
        retry_after: float | None = None,
        status: int | None = None,
        body: bytes = b"",
    ) -> None:
        super().__init__(message)
        self.kind, self.message, self.retry_after = kind, message, retry_after
        self.status, self.body = status, body
        self.usage: Usage | None = None  # if the provider said what the failed call used
