"""Reading what comes under a 200: a plain reply, a stream, an error, or a page from something else."""

import asyncio
import contextlib
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from remit.providers import failures, lenient_json
from remit.providers.catalog import Model
from remit.providers.dialects.base import MALFORMED, Dialect, Json, Wire
from remit.providers.dialects.streams import BOM, Stream
from remit.providers.types import ProviderError

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_DRAIN_SECONDS = 0.5
_FIELD_BYTES = len(BOM + b"event:")
_EVENTS = re.compile(rb"(?:data|event|id|retry)?:")
_REPLY_PARTS = ("choices", "output", "content", "data")


class Answer:
    """A successful response, read piece by piece. All but `close` raise `ProviderError`."""

    __slots__ = ("_began", "_first", "_model", "headers", "response", "was_cut")

    def __init__(self, model: Model, response: "ClientResponse", began: float) -> None:
        self._model, self.response, self._began = model, response, began
        self.headers: Mapping[str, str] = response.headers
        self._first = b""
        self.was_cut = False

    async def is_stream(self) -> bool:
        """It goes by the first bytes, since servers mislabel both kinds."""
        self._first = start = await self._next()
        if start.startswith((b"{", b"data:")):
            return start[0] != ord("{")
        while len(start := self._first.removeprefix(BOM).lstrip()) < _FIELD_BYTES and not start.endswith(b"\n\n"):
            if not (chunk := await self._next()):
                break
            self._first += chunk
        if start.startswith((b"{", b"[", b"<")):
            return False
        return bool(_EVENTS.match(start)) or self.response.content_type == "text/event-stream"

    async def _next(self) -> bytes:
        try:
            return await self.response.content.readany()
        except network_errors() as error:
            if self.response.content_type == "text/html":
                raise failures.foreign(self._model, self._first, self._began) from None
            raise failures.broke_off(self._model, error) from None

    async def read(self) -> bytes:
        """The whole of a plain answer."""
        chunks, self._first = [self._first], b""
        while not self.response.content.at_eof():
            chunks.append(await self._next())
        return b"".join(chunks)

    def json(self, content: bytes, dialect: Dialect | Wire | None = None) -> Json:
        """The object in a plain answer. With a dialect, it must also have the form of a reply."""
        model, began = self._model, self._began
        try:
            body = lenient_json.loads(content)
        except ValueError:
            begins_as_json = content.removeprefix(BOM).lstrip()[:1] in (b"{", b"")
            is_cut = begins_as_json and self.headers.get("content-length") != "0"
            raise (failures.broke_off(model) if is_cut else failures.foreign(model, content, began)) from None
        if problem := failures.error_in(body) or _error_in_choice(body):
            error = failures.gave_up(model, problem, self.headers, began, started=_has_output(body))
            raise with_usage(error, dialect, body) if dialect and isinstance(body, dict) else error
        if not isinstance(body, dict) or (dialect and not _is_reply(body)):
            raise failures.foreign(model, content, began)
        return body

    async def events(self, stream: Stream) -> bytes | None:
        """Feed `stream` its next piece, and return the whole events in that. None at the end."""
        if stream.ended or self.was_cut:
            return None
        chunk, self._first = self._first, b""
        try:
            chunk = chunk or await self._next()
        except ProviderError:
            if not stream.complete:
                raise
            self.was_cut = True  # after all that the model said, so the work is kept
        return stream.feed(chunk) if chunk else stream.flush() or None

    def check(self, stream: Stream, dialect: Dialect | Wire) -> None:
        """Raises unless the stream has given a whole reply."""
        if stream.error is not None:
            error = failures.gave_up(self._model, stream.error, self.headers, self._began, started=stream.started)
        elif stream.garbled or not stream.complete:
            error = failures.broke_off(self._model)
        else:
            return
        raise with_usage(error, dialect, stream.body()) if stream.has_final_usage else error

    async def drain(self) -> None:
        """Read past a stream's last event, only so that the connection can be used again."""
        if not self.response.content.is_eof():
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    await self.response.read()

    def close(self) -> None:
        if not self.response.content.is_eof():  # at its end, the connection has gone back by itself
            self.response.release()


def network_errors() -> tuple[type[Exception], ...]:
    import aiohttp

    return aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError


def with_usage(error: ProviderError, dialect: Dialect | Wire, body: Json) -> ProviderError:
    """What the provider says that a failed call used is better than an estimate."""
    with contextlib.suppress(*MALFORMED):
        usage = dialect.usage(body)
        if usage and (error.billed != "nothing" or usage.output or usage.charged_micros):
            error.usage = usage
    return error


def _is_reply(body: Json) -> bool:
    return isinstance(body.get("usage"), dict) or any(isinstance(body.get(key), list) for key in _REPLY_PARTS)


def _error_in_choice(body: Any) -> Any:
    """OpenRouter's, when the host that it chose fails."""
    try:
        choice = body["choices"][0]
        return choice.get("error") or ("It gave no reason." if choice.get("finish_reason") == "error" else None)
    except MALFORMED:
        return None


def _has_output(body: Any) -> bool:
    with contextlib.suppress(*MALFORMED):
        if body.get("output") or body.get("content"):
            return True
        return any(said for key, said in body["choices"][0]["message"].items() if key != "role")
    return False
