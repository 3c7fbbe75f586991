"""One HTTP request from a program, and the answer to it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from typing import Any

import orjson

from remit.domain.errors import Invalid, TooLarge
from remit.providers import headers as provider_headers
from remit.providers import lenient_json
from remit.providers.catalog import Model
from remit.providers.dialects.base import Json

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]

MAX_BODY_BYTES = 64 * 2**20
# All else stays behind: the token, cookies, and whatever would pick another account.
_TO_PROVIDER = (
    *("anthropic-beta", "anthropic-version", "openai-beta", "user-agent", "session-id", "thread-id"),
    *("x-claude-code-", "x-codex-", "x-openai-"),
)
_WORKSPACE = "anthropic-workspace-id"
_TO_CLIENT = ("content-type", "request-id", "x-request-id", "x-ratelimit-", "anthropic-ratelimit-", "x-codex-")
_JSON = {"content-type": "application/json"}
_MIN_HIDDEN_KEY = 8  # local servers take placeholder keys, which would match ordinary words


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.headers: dict[str, str] = {
            name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]
        }
        self.forwarded = {name: value for name, value in self.headers.items() if name.startswith(_TO_PROVIDER)}
        self.query: str = scope["query_string"].decode("latin-1")
        self.begun = self.ended = False
        self._hang_up: asyncio.Future[Any] | None = None
        self._hidden: list[tuple[bytes, bytes]] = []

    def hide(self, model: Model) -> None:
        """A provider, or a proxy before it, may quote its key in any answer: also under a 200, or in a stream."""
        secrets = [("PROVIDER_KEY", model.api_key or ""), *provider_headers.secrets(model.provider)]
        self._hidden = [
            (value.encode(), f"[secret:{name}]".encode()) for name, value in secrets if len(value) >= _MIN_HIDDEN_KEY
        ]

    def let_choose_workspace(self) -> None:
        """Some of Anthropic's keys work only if the request names one."""
        if workspace := self.headers.get(_WORKSPACE):
            self.forwarded[_WORKSPACE] = workspace

    def _without_key(self, data: bytes) -> bytes:
        for value, label in self._hidden:
            data = data.replace(value, label)
        return data

    async def json(self) -> Json:
        body, more = bytearray(), True
        while more:
            message = await self._receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > MAX_BODY_BYTES:
                raise TooLarge(f"The request is over {MAX_BODY_BYTES // 2**20} MB. Send less at a time.")
        try:
            value = lenient_json.loads(bytes(body))
        except ValueError as error:
            raise Invalid(f"The request is not JSON ({error}). Send it as JSON in UTF-8, uncompressed.") from None
        if not (isinstance(value, dict) and isinstance(value.get("model"), str) and 0 < len(value["model"]) <= 200):
            raise Invalid("The request names no model. Send a JSON object with `model`.")
        self._hang_up = asyncio.ensure_future(self._receive())
        return value

    def is_gone(self) -> bool:
        return self._hang_up is not None and self._hang_up.done()

    def close(self) -> None:
        if self._hang_up:
            self._hang_up.cancel()

    async def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.begun = True
        encoded = [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, chunk: bytes, *, last: bool = False) -> None:
        self.ended = last
        await self._send({"type": "http.response.body", "body": self._without_key(chunk), "more_body": not last})

    async def answer(self, status: int, body: bytes, headers: Mapping[str, str] = _JSON) -> None:
        await self.begin(status, {**_JSON, **headers, "content-length": str(len(self._without_key(body)))})
        await self.write(body, last=True)

    async def refuse(self, status: int, code: str, message: str) -> None:
        """An error that every SDK can read, also in the middle of a stream."""
        error = {"type": code, "code": code, "message": message}
        body = orjson.dumps({**error, "type": "error", "error": error})
        if not self.begun:
            await self.answer(status, body, {} if status >= 500 else {"x-should-retry": "false"})
        elif not self.ended:
            await self.write(b"event: error\ndata: " + body + b"\n\n", last=True)


def for_client(headers: Mapping[str, str]) -> dict[str, str]:
    return {name.lower(): value for name, value in headers.items() if name.lower().startswith(_TO_CLIENT)}
