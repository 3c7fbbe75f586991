"""What every method of the Python API stands on: the database, the user and a worker."""

import asyncio
import contextlib
import copy
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from remit.domain.errors import Unavailable
from remit.interfaces.python_agents import Agent
from remit.interfaces.sdk.kept_tools import KeptTools
from remit.interfaces.sdk.work import OnStart, Open, Work
from remit.runtime.core.context import Runtime
from remit.runtime.worker.feed import Feed
from remit.runtime.worker.worker import Worker
from remit.services.core.actors import Actor
from remit.services.operations import runs, users
from remit.services.operations.foreground import start_leased
from remit.settings import Settings
from remit.store.batching import Batches
from remit.store.database import Database
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound="Connection")
_closing: set[asyncio.Task[None]] = set()  # the event loop holds its tasks only weakly


def blocking(method: Callable[Concatenate[C, P], Coroutine[Any, Any, R]]) -> Callable[Concatenate[C, P], R]:
    @wraps(method)
    def call(self: C, /, *args: P.args, **kwargs: P.kwargs) -> R:
        alone = copy.copy(self)  # with connections of its own, and the same tools
        alone._open, alone._exits = None, contextlib.AsyncExitStack()

        async def whole() -> R:
            async with alone:
                return await method(alone, *args, **kwargs)

        work = whole()
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(work)
        with ThreadPoolExecutor(1) as thread:  # a notebook's own loop is already running
            return thread.submit(asyncio.run, work).result()

    return call


class Connection:
    def __init__(self, database_url: str | None = None, *, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.load(database_url=database_url or None)
        self._open: Open | None = None
        self._exits = contextlib.AsyncExitStack()
        self._kept = KeptTools()
        self._feed: Feed | None = None  # only on the copy that serves one stream

    async def __aenter__(self) -> Self:
        self._open = await self._exits.enter_async_context(self._connected())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = None
        await self._exits.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The blocking methods keep nothing open between calls."""

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[Open]:
        with await asyncio.to_thread(Database, self.settings) as db:
            actor = await asyncio.to_thread(users.first_user, db)
            async with contextlib.aclosing(Runtime(db, self._kept.functions)) as runtime, Worker(runtime) as worker:
                storage = runtime.storage
                opened = Open(
                    actor,
                    worker,
                    storage,
                    Batches(lambda starts: storage.write(start_leased, actor, worker.name, starts)),
                    Batches(lambda run_ids: storage.read(runs.get_all, actor, run_ids)),
                )
                try:
                    yield opened
                finally:
                    for stream in opened.streams:  # their readers have left
                        stream.cancel()
                    await asyncio.gather(*opened.streams, return_exceptions=True)
                    await asyncio.gather(*opened.stopping, return_exceptions=True)

    @contextlib.asynccontextmanager
    async def _opened(self) -> AsyncIterator[Open]:
        if self._open:
            # A call that follows a stream's `break` finds its run paused.
            if left := [stream for stream in self._open.streams if stream.cancelling()]:
                await asyncio.wait(left)
            yield self._open
            return
        async with contextlib.AsyncExitStack() as exits:
            opened = await exits.enter_async_context(self._connected())
            try:
                yield opened
            except asyncio.CancelledError:
                # A call in flight is paid for, so it may finish. The caller doesn't wait for that.
                _closing.add(closing := asyncio.create_task(exits.pop_all().aclose()))
                closing.add_done_callback(_closing.discard)
                raise

    @contextlib.asynccontextmanager
    async def _working(self, agents: Sequence[Agent] = (), on_start: OnStart | None = None) -> AsyncIterator[Work]:
        """Open, with the tools of `agents` at hand. Work that the block leaves by an exception is paused."""
        async with self._opened() as opened:
            work = Work(opened, self._kept, agents, on_start, self._feed)
            await work.tidy()
            try:
                yield work
            except BaseException as error:
                if not isinstance(error, Unavailable):
                    await work.interrupt()
                if work.ref is not None:
                    error.add_note(f"Its work is kept, with the id {work.ref}, and can be resumed.")
                raise

    async def read(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call any reading operation of `remit.services` or `remit.insight` as the first user."""
        async with self._opened() as opened:
            return await opened.storage.read(operation, opened.actor, *args, **kwargs)

    async def write(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `read`, for an operation that changes something."""
        async with self._opened() as opened:
            return await opened.storage.write(operation, opened.actor, *args, **kwargs)
