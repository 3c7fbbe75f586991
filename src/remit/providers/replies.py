"""Getting one whole reply from a model: streamed, unless its server can't do that."""

from collections.abc import Callable

from remit.providers import failures
from remit.providers.answers import Answer, with_usage
from remit.providers.catalog import Model
from remit.providers.clients import Clients
from remit.providers.dialects.base import MALFORMED, Dialect, Json
from remit.providers.types import ProviderError, Reply

Hear = Callable[[str], object] | None  # given the reply's text as it arrives


async def ask(
    clients: Clients, model: Model, dialect: Dialect, body: Callable[[bool], bytes], hear: Hear = None
) -> Reply:
    """`body` makes the request, streamed or not. Raises `ProviderError`."""
    is_streamed = model.spec not in clients.plain_only
    try:
        return await _call(clients, model, dialect, body(is_streamed), hear)
    except ProviderError as error:
        if not (is_streamed and failures.refuses_to_stream(error)):
            raise
    reply = await _call(clients, model, dialect, body(False), hear)  # the refusal cost nothing of the hold
    clients.plain_only.add(model.spec)
    return reply


async def _call(clients: Clients, model: Model, dialect: Dialect, body: bytes, hear: Hear) -> Reply:
    # It is closed by hand, since a context manager for each call slows a busy worker.
    answer = await clients.send(model, dialect.path, body)
    try:
        is_stream = await answer.is_stream()
        said = await _gathered(answer, dialect, hear) if is_stream else answer.json(await answer.read(), dialect)
    finally:
        answer.close()
    try:
        reply = dialect.parse(said)
    except MALFORMED:
        message = f"{model.spec} sent a reply that can't be read: {said}"
        raise with_usage(ProviderError("outage", message, billed="hold"), dialect, said) from None
    if is_stream and reply.usage is None and not answer.was_cut:
        clients.plain_only.add(model.spec)  # a call without usage is booked at its hold
    return reply


async def _gathered(answer: Answer, dialect: Dialect, hear: Hear) -> Json:
    stream = dialect.stream({})
    while await answer.events(stream) is not None:
        if hear:
            hear(stream.new_text())
    answer.check(stream, dialect)
    await answer.drain()
    return stream.body()
