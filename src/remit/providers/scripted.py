"""Models that a function in this process answers for, over Chat Completions. `remit.testing` makes them."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import orjson

from remit.domain.errors import Invalid
from remit.providers.prices import Price

PROVIDER = "scripted"
Json = dict[str, Any]
_BYTES_PER_TOKEN = 4
_FILE, _FILE_TOKENS = re.compile(rb'"(?:url|file_data)":"data:[^"]*"'), 1000


@dataclass(frozen=True)
class Script:
    answer: Callable[[Json], Awaitable[Json]]  # from a request's body to the assistant's message
    price: Price
    context_window: int | None


scripts: dict[str, Script] = {}  # by the model's name


def find(name: str) -> Script:
    if name not in scripts:
        raise Invalid(
            f"{PROVIDER}:{name[:100]} is a ScriptedModel that this process has not made. Make one of that name.",
            code="unknown_model",
        )
    return scripts[name]


class Answer:
    """As much of an HTTP response as its readers use."""

    status = 200

    def __init__(self, content_type: str, chunks: list[bytes]) -> None:
        self.content_type, self.headers, self.content = content_type, {"content-type": content_type}, self
        self._chunks = chunks[::-1]

    async def readany(self) -> bytes:
        return self._chunks.pop() if self._chunks else b""

    def at_eof(self) -> bool:
        return not self._chunks

    def is_eof(self) -> bool:
        return True

    def release(self) -> None:
        """There is no connection to give back."""


async def respond(name: str, body: bytes) -> Answer:
    request = orjson.loads(body)
    message = await find(name).answer(request)
    # A reply is never cut, but it is billed within its cap, as a provider's would be.
    written = min(len(orjson.dumps(message)) // _BYTES_PER_TOKEN, request["max_tokens"])
    text, files = _FILE.subn(b"", body)
    usage = {"prompt_tokens": len(text) // _BYTES_PER_TOKEN + files * _FILE_TOKENS, "completion_tokens": written}
    if not request.get("stream"):
        reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        return Answer("application/json", [orjson.dumps(reply)])
    events: list[Json] = [
        *({"choices": [{"delta": {"content": word}}]} for word in re.findall(r"\S+\s*|\s+", message["content"])),
        {"choices": [{"delta": {"tool_calls": message["tool_calls"]}, "finish_reason": "stop"}], "usage": usage},
    ]
    return Answer("text/event-stream", [b"data: %b\n\n" % each for each in (*map(orjson.dumps, events), b"[DONE]")])
