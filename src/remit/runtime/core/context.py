"""What a worker shares among its runs, and what it keeps for each one."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, NoReturn, ParamSpec, TypeVar

from remit.domain.errors import LeaseLost
from remit.providers.clients import Clients
from remit.runtime.core.functions import Functions
from remit.runtime.core.listener import Listener
from remit.runtime.core.meter import Meter
from remit.runtime.core.run_files import RunFiles
from remit.runtime.core.transcript import Transcript
from remit.runtime.core.turn_writer import Writer
from remit.services.core.actors import Lease
from remit.services.core.leases import lease_of
from remit.services.core.steps import Step
from remit.services.execution import leased_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.execution.turns import Outcome, Write
from remit.services.money.holds import Hold
from remit.store.async_database import Storage, through_outages
from remit.store.batching import Batches
from remit.store.database import Database
from remit.store.transaction import Tx

if TYPE_CHECKING:
    from remit.runtime.core.tool import Tool
    from remit.workspaces.copies import Copy

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


class RunReleased(Exception):
    """The run has ended, is waiting or is back in the queue. The worker has no more to do for it."""


class Runtime:
    """The connections and queues of one process, on one event loop."""

    def __init__(self, db: Database, functions: Functions | None = None) -> None:
        self.db, self.settings = db, db.settings
        self.functions = functions or Functions()
        self.storage = Storage(db)
        self.listeners: dict[str, Listener] = {}  # by run
        self.writer = Writer(self.storage, self.listeners)
        self.check_ins = Batches[Lease, RunSnapshot | None](
            lambda batch: self.storage.write(leased_runs.check_in_all, batch)
        )
        self.finishes = Batches[tuple[Lease, str], bool](
            lambda batch: self.storage.write(leased_runs.finish_all, batch)
        )
        self.meter = Meter(self.storage, self.writer)
        self.clients = Clients(db.settings)
        self.tool_threads = ThreadPoolExecutor(db.settings.concurrency, "remit-tool")
        self.stopping = False
        self.abandoning = False  # it is stopping, and no longer waits for calls in flight
        self._exits = contextlib.AsyncExitStack()
        self._shared: dict[object, Any] = {}
        self._opening = asyncio.Lock()

    async def shared(self, open_it: "Callable[[Runtime], contextlib.AbstractAsyncContextManager[T]]") -> T:
        """Something that runs share, such as a connection pool: opened on first use, and closed with the runtime."""
        async with self._opening:
            if open_it not in self._shared:
                self._shared[open_it] = await self._exits.enter_async_context(open_it(self))
        found: T = self._shared[open_it]
        return found

    async def aclose(self) -> None:
        await self._exits.aclose()
        await self.writer.close(timeout=5)
        await self.clients.close()
        self.tool_threads.shutdown(wait=False, cancel_futures=True)
        self.storage.close()


class RunContext:
    """One leased run. Steps added here are committed with its next write."""

    def __init__(self, runtime: Runtime, snapshot: RunSnapshot) -> None:
        self.runtime, self.settings = runtime, runtime.settings
        self.lease: Lease = lease_of(snapshot.run)
        self.python_tools: Mapping[str, Tool] = {}  # the worker finds them
        self.transcript = Transcript()
        self.transcript.files.update(snapshot.earlier_files)
        self.copy: Copy | None = None  # the private copy that it works on, which stands at the working folder's path
        self.files: RunFiles | None = None  # if its changes are recorded
        self._unsaved: list[Step] = []
        self._take(snapshot)

    def _take(self, snapshot: RunSnapshot) -> None:
        self.run, self.grant, self.masker = snapshot.run, snapshot.grant, snapshot.masker
        self.protected, self.owner_is_admin = snapshot.protected, snapshot.owner_is_admin
        self.app_data, self.troubled = snapshot.app_data, snapshot.troubled
        for step in snapshot.steps:
            self.transcript.add(step)

    def workdir(self) -> Path:
        """The working folder. One of the server's own is made here, on first use."""
        path = Path(self.run.workdir)
        if path.parent == self.settings.workspaces_dir:
            path.mkdir(parents=True, exist_ok=True)
        return path.resolve()

    def add(self, *steps: Step) -> None:
        for step in steps:
            self.transcript.add(step)
        self._unsaved += steps

    def next_write(self, **parts: Any) -> Write:
        steps, self._unsaved = self._unsaved, []
        return Write(self.lease, steps, **parts)

    def write(self, steps: Sequence[Step], settle: Hold | None = None) -> Write:
        self.add(*steps)
        return self.next_write(settle=settle)

    async def handle_outcome(self, outcome: Outcome) -> bool:
        """Whether the write did all that it asked. If not, the run has checked in and must decide again."""
        if outcome.lost:
            raise LeaseLost(self.lease.run_id)
        if outcome.attention:
            await self.check_in()
        return not outcome.attention

    async def flush(self) -> None:
        if self._unsaved and (await self.runtime.writer.submit(self.next_write())).lost:
            raise LeaseLost(self.lease.run_id)

    async def call(self, operation: Callable[Concatenate[Tx, Lease, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Commit the unsaved steps, and then an operation under this run's lease."""
        await self.flush()
        return await through_outages(lambda: self.runtime.storage.write(operation, self.lease, *args, **kwargs))

    async def check_in(self) -> None:
        snapshot = await self.call(leased_runs.check_in, len(self.transcript.steps))
        if snapshot is None:
            raise RunReleased
        self._take(snapshot)

    async def finish(self, answer: str) -> bool:
        """End the run. False if mail came first, which it must read."""
        await self.flush()
        if self.files:
            await self.files.close()  # its verifier needs the result, and the scratch
        ended = await through_outages(lambda: self.runtime.finishes.submit((self.lease, answer)))
        if self.files and not ended:
            await self.files.open()
        return ended

    async def fail(self, error: str, *, for_good: bool = False, counts: bool = True) -> NoReturn:
        if self.files:
            await self.files.close()  # the next attempt starts from them
        await self.call(leased_runs.fail, self.masker.text(error), for_good=for_good, counts=counts)
        raise RunReleased

    async def yield_if_stopping(self) -> None:
        """Between steps is where a worker that is shutting down can hand a run back at no cost."""
        if self.runtime.stopping:
            await self.call(leased_runs.release)
            raise RunReleased
