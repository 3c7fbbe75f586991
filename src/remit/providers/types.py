"""A conversation in no provider's format."""

from dataclasses import dataclass, field
from typing import Any, Literal

import orjson

from remit.domain.attachments import Attachment
from remit.providers import lenient_json

Stop = Literal["end", "length", "refusal", "pause", "interrupted"]  # an interrupted reply is worth another try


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
    regional: bool = False  # inference stayed in one region, which costs more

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
                value = lenient_json.loads(arguments or "{}")
            except ValueError:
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
    reason: str = ""  # why the provider refused or interrupted it, in its own words


Failure = Literal[
    "refused",  # this request won't work as it is
    "overflow",  # it needs a shorter history
    "denied",  # the key, or the model for that key, is refused
    "no_credit",
    "rate_limit",
    "outage",  # the provider is down or out of reach, or the call was lost
]


class ProviderError(Exception):
    """A model call that gave no reply. `billed` is the most that it can have cost: nothing, its input or its hold."""

    def __init__(
        self,
        kind: Failure,
        message: str,
        *,
        billed: Literal["nothing", "input", "hold"] = "nothing",
        retry_after: float | None = None,
        status: int | None = None,
        body: bytes = b"",
    ) -> None:
        super().__init__(message)
        self.kind, self.message, self.billed, self.retry_after = kind, message, billed, retry_after
        self.status, self.body = status, body
        self.usage: Usage | None = None  # if the provider said what the failed call used
