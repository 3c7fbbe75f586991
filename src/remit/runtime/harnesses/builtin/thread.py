"""Putting a thread's earlier messages before a run's own."""

from functools import partial

from remit.runtime.core.context import RunContext
from remit.runtime.harnesses.builtin.request import RequestBuilder
from remit.services.execution import thread_history
from remit.store.async_database import through_outages


async def recall(context: RunContext, request: RequestBuilder) -> None:
    if context.run.thread_offset is None:
        if context.run.thread is None:
            return
        context.run = await context.call(thread_history.begin, request.setup)
    read = partial(context.runtime.storage.read, thread_history.read, context.run, request.setup)
    request.follow(history := await through_outages(read))
    extras = (step["extra"] or {} for earlier in history.messages for step in earlier.steps)
    context.transcript.call_ids.update(extra["call_id"] for extra in extras if "call_id" in extra)
