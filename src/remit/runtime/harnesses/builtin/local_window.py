"""Keeping a run's task in front of a local model, whose server may drop the start of a long request in silence."""

import contextlib
from collections.abc import AsyncIterator

from remit.providers import windows
from remit.providers.catalog import Model
from remit.runtime.core.context import RunContext, Runtime
from remit.runtime.harnesses.builtin.request import RequestBuilder


@contextlib.asynccontextmanager
async def _windows(runtime: Runtime) -> AsyncIterator[windows.Windows]:
    yield windows.Windows(runtime.clients, runtime.settings)


async def prepared(context: RunContext, model: Model) -> Model:
    """The model, ready to call, with the window that it really runs with."""
    model = await context.runtime.clients.prepare(model)
    return await (await context.runtime.shared(_windows)).fit(model) if windows.can_ask(model) else model


def misfit(model: Model, request: RequestBuilder) -> str | None:
    """For a request that can't be made shorter. Other servers refuse such a one themselves."""
    if model.truncates and request.is_past_window():
        return (
            f"The task and its tools don't fit the window of {model.context_window:,} tokens that {model.spec} runs "
            "with, and Ollama would drop part of them. Start Ollama with a larger one, such as "
            "OLLAMA_CONTEXT_LENGTH=32768, and raise context_window in config.toml if you have set it."
        )
    return None
