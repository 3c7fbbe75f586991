"""Turning a call that returns a run into a stream of that run's events."""

import asyncio
import contextlib
import copy
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeAlias, TypeVar

from remit.interfaces.sdk.local import Connection
from remit.runtime.worker.feed import DiscardEvent, EndEvent, Feed, StepEvent, TextEvent

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound=Connection)
Events: TypeAlias = AsyncGenerator[TextEvent | DiscardEvent | StepEvent | EndEvent[R], None]


def streaming(method: Callable[Concatenate[C, P], Awaitable[R]]) -> Callable[Concatenate[C, P], Events[R]]:
    @wraps(method, assigned=("__module__",))
    def stream(self: C, /, *args: P.args, **kwargs: P.kwargs) -> Events[R]:
        """Like `run`, as events: "text", "discard" and "step", and last "end". Leaving the loop pauses the run."""
        return events_of(self, lambda here: method(here, *args, **kwargs))

    return stream


def events_of(connection: C, call: Callable[[C], Awaitable[R]], known_steps: int | None = None) -> Events[R]:
    """The call runs in a task of its own, so it never waits for the reader."""
    started: list[asyncio.Task[R]] = []

    async def events() -> Events[R]:
        async with connection._opened() as opened:
            here = copy.copy(connection)
            here._open, here._feed = opened, (feed := Feed(opened.worker.runtime, known_steps))
            started.append(work := asyncio.ensure_future(call(here)))
            opened.streams.add(work)
            work.add_done_callback(opened.streams.discard)
            work.add_done_callback(lambda _: feed.close())
            try:
                async for event in feed.until(work):
                    yield event
            finally:
                _stop(started)
                await asyncio.wait([work])
        yield EndEvent(work.result())

    # After a `break`, asyncio closes a generator only later. By then the caller may have gone on to resume the run.
    weakref.finalize(stream := events(), _stop, started)
    return stream


def _stop(started: list[asyncio.Task[R]]) -> None:
    with contextlib.suppress(RuntimeError):  # it was collected outside any event loop
        for work in started:
            if work.get_loop() is asyncio.get_running_loop() and not work.cancelling():
                work.cancel()
