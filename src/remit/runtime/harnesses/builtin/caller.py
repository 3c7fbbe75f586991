"""Sending one request of a run, and reading its reply, plain or streamed."""

import base64
from collections.abc import Callable, Sequence
from functools import partial

import orjson

from remit.domain.attachments import Attachment
from remit.providers import vision
from remit.providers.catalog import Model
from remit.providers.clients import Response
from remit.providers.dialects.base import MALFORMED, Dialect
from remit.providers.types import ProviderError, Reply
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.services.core import attachments
from remit.store.async_database import through_outages


class Caller:
    def __init__(self, context: RunContext, model: Model, dialect: Dialect) -> None:
        self._context, self._model, self._dialect = context, model, dialect
        self._clients = context.runtime.clients
        self._can_stream = True
        self._files: dict[str, bytes] = {}  # as base64, by digest

    async def load(self, files: Sequence[Attachment]) -> None:
        """Have these at hand for the next request, and no others."""
        context = self._context
        self._files = {file.sha256: self._files[file.sha256] for file in files if file.sha256 in self._files}
        for file in files:
            if file.sha256 not in self._files:
                read = partial(context.runtime.storage.read, attachments.load, context.run.user_id, file)
                self._files[file.sha256] = base64.b64encode(await through_outages(read))

    def _filled(self, body: bytes) -> bytes:
        return vision.filled(body, self._files) if self._files else body

    async def send(self, request: RequestBuilder, max_output: int, last_turn: bool) -> Reply:
        """Raises `ProviderError`."""
        context = self._context
        listener = context.runtime.listeners.get(context.lease.run_id)
        if self._can_stream and listener:
            hear = listener.for_call(len(context.transcript.steps), context.masker)
            try:
                body = request.body(max_output, last_turn=last_turn, stream=True)
                return await self._streamed(self._filled(body), hear)
            except ProviderError as error:
                # Some servers and accounts refuse to stream. That costs nothing, so the same hold serves again.
                if not (error.status in (400, 422) and b"stream" in error.body.replace(b"upstream", b"")):
                    raise
                self._can_stream = False
        plain = self._filled(request.body(max_output, last_turn=last_turn))
        return self._parsed(await self._clients.post(self._model, self._dialect.path, plain))

    async def _streamed(self, body: bytes, hear: Callable[[str], object]) -> Reply:
        stream = self._dialect.stream({})
        try:
            plain = await self._clients.stream(self._model, self._dialect.path, body, stream, hear)
        except ProviderError as error:
            error.usage = self._dialect.usage(stream.body()) if stream.has_final_usage else None
            raise
        return self._parsed(plain or Response(orjson.dumps(stream.body())))

    def _parsed(self, response: Response) -> Reply:
        try:
            return self._dialect.parse(orjson.loads(response.content))
        except MALFORMED:
            message = f"{self._model.spec} sent something that is not a reply: {response.text}"
            raise ProviderError("outage", message, billed="hold") from None
