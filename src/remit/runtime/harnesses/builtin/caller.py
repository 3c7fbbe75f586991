"""Sending one request of a run, and reading its reply, plain or streamed."""

import base64
from collections.abc import Sequence
from functools import partial

import orjson

from remit.domain.attachments import Attachment
from remit.providers import replies, vision
from remit.providers.catalog import Model
from remit.providers.dialects import DIALECTS
from remit.providers.dialects.base import Dialect
from remit.providers.types import Reply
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
        context = self._context
        listener = context.runtime.listeners.get(context.lease.run_id)
        hear = listener.for_call(len(context.transcript.steps), context.masker) if listener else None

        def body(stream: bool) -> bytes:
            return self._filled(request.body(max_output, last_turn=last_turn, stream=stream))

        return await replies.ask(self._clients, self._model, self._dialect, body, hear)
