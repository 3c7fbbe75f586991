"""Sending one request of a run, and reading its reply, plain or streamed."""

import base64
from collections.abc import Sequence
from functools import partial

import orjson

from remit.domain.attachments import Attachment
from remit.providers import failures, vision
from remit.providers.answers import Answer, with_usage
from remit.providers.catalog import Model
from remit.providers.dialects import DIALECTS
from remit.providers.dialects.base import MALFORMED, Dialect, Json
from remit.providers.types import ProviderError, Reply
from remit.runtime.core import input_bound
from remit.runtime.core.context import RunContext
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.services.core import attachments
from remit.store.async_database import through_outages


class Caller:
    def __init__(self, context: RunContext, model: Model, dialect: Dialect) -> None:
        self._context, self._model, self._dialect = context, model, dialect
        self._clients = context.runtime.clients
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

    async def count(self, request: RequestBuilder) -> int | None:
        """A bound on the request's input by the provider's own count, if it gives one."""
        model = self._model
        body = orjson.loads(self._filled(request.body(model.max_output, last_turn=False)))
        return await input_bound.from_provider(self._clients, model, DIALECTS[model.provider.dialect], body)

    async def send(self, request: RequestBuilder, max_output: int, last_turn: bool) -> Reply:
        """Raises `ProviderError`."""
        model, plain_only = self._model, self._clients.plain_only
        is_streamed = model.spec not in plain_only
        try:
            return await self._call(request.body(max_output, last_turn=last_turn, stream=is_streamed))
        except ProviderError as error:
            if not (is_streamed and failures.refuses_to_stream(error)):
                raise
        reply = await self._call(request.body(max_output, last_turn=last_turn))  # the refusal cost nothing of the hold
        plain_only.add(model.spec)
        return reply

    async def _call(self, body: bytes) -> Reply:
        dialect = self._dialect
        # It is closed by hand, since a context manager for each call slows a busy worker.
        answer = await self._clients.send(self._model, dialect.path, self._filled(body))
        try:
            is_stream = await answer.is_stream()
            said = await self._gathered(answer) if is_stream else answer.json(await answer.read(), dialect)
        finally:
            answer.close()
        try:
            reply = dialect.parse(said)
        except MALFORMED:
            message = f"{self._model.spec} sent a reply that can't be read: {said}"
            raise with_usage(ProviderError("outage", message, billed="hold"), dialect, said) from None
        if is_stream and reply.usage is None and not answer.was_cut:
            self._clients.plain_only.add(self._model.spec)  # a call without usage is booked at its hold
        return reply

    async def _gathered(self, answer: Answer) -> Json:
        context, stream = self._context, self._dialect.stream({})
        listener = context.runtime.listeners.get(context.lease.run_id)
        hear = listener and listener.for_call(len(context.transcript.steps), context.masker)
        while await answer.events(stream) is not None:
            if hear:
                hear(stream.new_text())
        answer.check(stream, self._dialect)
        await answer.drain()
        return stream.body()
