"""What every method of the Python API stands on: the database, the user and a worker."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from remit.domain.specs import AgentSpec, RunSpec
from remit.interfaces.python_agents import Agent, tools_of
from remit.runtime.core.context import Runtime
from remit.runtime.worker.worker import Worker
from remit.services.core import views
from remit.services.core.actors import Actor
from remit.services.execution import leased_runs
from remit.services.operations import agents as agent_service
from remit.services.operations import runs, users
from remit.services.operations.foreground import start_leased
from remit.settings import Settings
from remit.store.async_database import Storage
from remit.store.batching import Batches
from remit.store.database import Database
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound="Connection")
# Runs that begin or end together share a transaction.
_Starts = Batches[RunSpec, leased_runs.RunSnapshot]
_Results = Batches[str, views.Run]


@dataclass
class Open:
    actor: Actor
    worker: Worker
    storage: Storage
    starts: _Starts
    results: _Results
    defined: dict[str, AgentSpec]


def blocking(method: Callable[Concatenate[C, P], Coroutine[Any, Any, R]]) -> Callable[Concatenate[C, P], R]:
    @wraps(method)
    def call(self: C, /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = method(type(self)(settings=self.settings), *args, **kwargs)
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

    async def __aenter__(self) -> Self:
        self._open = await self._exits.enter_async_context(self._opened())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._open = None
        await self._exits.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """The blocking methods keep nothing open between calls."""

    @contextlib.asynccontextmanager
    async def _opened(self) -> AsyncIterator[Open]:
        if self._open:
            yield self._open
            return
        with await asyncio.to_thread(Database, self.settings) as db:
            actor = await asyncio.to_thread(users.first_user, db)
            async with contextlib.aclosing(Runtime(db)) as runtime, Worker(runtime) as worker:
                starts = _Starts(lambda specs: runtime.storage.write(start_leased, actor, worker.name, specs))
                results = _Results(lambda run_ids: runtime.storage.read(_get_runs, actor, run_ids))
                yield Open(actor, worker, runtime.storage, starts, results, {})

    @contextlib.asynccontextmanager
    async def _working(self, agents: Sequence[Agent] = ()) -> AsyncIterator[Open]:
        """Open, with `agents` stored and their tools in the worker."""
        async with self._opened() as opened:
            for agent in agents:
                spec, tools = agent.spec(), tools_of([agent])
                opened.worker.add_tools(tools)
                if opened.defined.get(spec.name) != spec:
                    await opened.storage.write(agent_service.define, opened.actor, spec, tools)
                    opened.defined[spec.name] = spec
            yield opened

    async def read(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call any reading operation of `remit.services` or `remit.insight` as the first user."""
        async with self._opened() as opened:
            return await opened.storage.read(operation, opened.actor, *args, **kwargs)

    async def write(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `read`, for an operation that changes something."""
        async with self._opened() as opened:
            return await opened.storage.write(operation, opened.actor, *args, **kwargs)


def _get_runs(tx: Tx, actor: Actor, run_ids: list[str]) -> list[views.Run]:
    return [runs.get(tx, actor, run_id) for run_id in run_ids]
