"""The worker: it claims runs, executes them, and hands back what it can't finish."""

import asyncio
import contextlib
import contextvars
import logging
import os
import random
import socket
import time
from collections.abc import Awaitable, Callable
from itertools import starmap
from typing import Self

from remit.domain import python_tools
from remit.domain.errors import LeaseLost, RemitError, Unavailable
from remit.domain.grants import CODING_CLIS
from remit.domain.ids import new_id
from remit.domain.text import printable
from remit.runtime import harnesses
from remit.runtime.core.context import RunContext, RunReleased, Runtime
from remit.runtime.sandbox import slots
from remit.runtime.worker import garbage, trace_export, webhook_sender
from remit.runtime.worker.lease_keeper import LeaseKeeper
from remit.services.core.actors import Lease
from remit.services.core.leases import Scope, lease_of
from remit.services.execution import leased_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.money import holds
from remit.services.queue import claiming, reservations
from remit.services.queue.provider_health import Patience
from remit.services.queue.rotation import Rotation
from remit.store.async_database import through_outages
from remit.store.transaction import Tx

log = logging.getLogger("remit.worker")
GRACE_SECONDS = 10  # for a run that is busy with anything but a model call, such as a long command
_POLL_SECONDS = 0.5
_CLAIM_BATCH = 200
_LACKING_SECONDS = 60  # then they are looked at afresh, so that those of runs long gone don't pile up
_QUIET_SECONDS = 60
_SET_UP_FAULTS = ("missing_key", "unknown_model", "no_sandbox")  # of this process's environment, and not of the run


class Worker:
    """Use it with `async with`. Without `scope` it takes only what it is told to follow."""

    def __init__(self, runtime: Runtime, scope: Scope | None = None, concurrency: int | None = None) -> None:
        self.runtime, self.scope = runtime, scope or Scope()
        self.name = f"{socket.gethostname()}:{os.getpid()}:{new_id()[-8:]}"
        self.concurrency = concurrency or runtime.settings.concurrency
        self._tasks: dict[Lease, asyncio.Task[None]] = {}
        self._callers: dict[str | int, contextvars.Context] = {}  # of those who follow a run or a goal
        self._clis: set[Lease] = set()  # those of its runs that are a coding CLI's
        self._rotation = Rotation()
        self._reserved = 0
        self._adopting = asyncio.Lock()
        self._freed = asyncio.Event()
        self._lacking: set[str] = set()  # the `needs` of runs that this process can't serve
        self._lacking_until = self._quiet_until = 0.0
        self._news = asyncio.Event()
        self._exits = contextlib.ExitStack()

    @property
    def room(self) -> int:
        return self.concurrency - len(self._tasks) - self._reserved

    @property
    def _cli_room(self) -> int:
        return self.runtime.settings.preset_concurrency - len(self._clis)

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        slots.open_files()  # raises the limit, since each run takes a socket

        def from_thread(callback: Callable[..., object], *args: object) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(callback, *args)

        db = self.runtime.db
        self._exits.enter_context(garbage.collected_less_often())
        self._export = self._exits.enter_context(trace_export.exporting(db))
        self._exits.enter_context(webhook_sender.sending(db))
        keeper = LeaseKeeper(
            db, self.name, lambda: self._tasks.copy(), lambda lease: from_thread(self._abandon, lease), self._follows
        )
        keeper.start()
        self._exits.callback(keeper.stop)
        self._exits.enter_context(db.changes.listening(lambda: from_thread(self._announce)))
        self._claiming = asyncio.create_task(self._claim_forever())
        return self

    async def __aexit__(self, *_: object) -> None:
        """Stop claiming, let calls in flight finish, then cancel the rest and requeue them."""
        self.runtime.stopping = True
        self._announce()
        tasks = dict(self._tasks)
        with self._exits:  # leases are renewed until the very end
            try:
                await self._wind_down()
            finally:
                self._claiming.cancel()
                # A loop that is closing has cancelled some already.
                await self._requeue({lease: task for lease, task in tasks.items() if task.cancelled()} | self._tasks)

    async def _wind_down(self) -> None:
        """A model call is paid for, so it takes as long as it takes. The grace of its run counts from its end."""
        deadline = time.monotonic() + GRACE_SECONDS
        extended: dict[Lease, float] = {}
        told = False
        while not self.runtime.abandoning:
            if not (await asyncio.wait([self._claiming, *self._tasks.values()], timeout=_POLL_SECONDS))[1]:
                return
            calling, now = await self._calling(), time.monotonic()
            extended |= {lease: now + GRACE_SECONDS + _POLL_SECONDS for lease in self._tasks if lease.run_id in calling}
            if now < deadline:
                continue
            overdue = {lease: task for lease, task in self._tasks.items() if extended.get(lease, 0) < now}
            if len(overdue) == len(self._tasks):
                return
            if overdue:
                await self._requeue(overdue, last=False)
            if calling and not told:
                told = True
                log.warning("Still waiting for model calls in flight: %d.", len(calling))

    async def _calling(self) -> set[str]:
        try:
            return await self.runtime.storage.read(holds.in_flight, [lease.run_id for lease in self._tasks])
        except Unavailable:  # no reply could be kept either
            return set()

    async def _requeue(self, tasks: dict[Lease, asyncio.Task[None]], *, last: bool = True) -> None:
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        await (self.runtime.writer.close if last else self.runtime.writer.flush)(timeout=5)
        with contextlib.suppress(Unavailable):  # then their leases lapse instead
            for lease in tasks:
                with contextlib.suppress(LeaseLost):
                    await self.runtime.storage.write(leased_runs.release, lease)

    async def adopt(self, create: Callable[[], Awaitable[RunSnapshot]]) -> str:
        """Execute a run that `create` makes already leased to this worker, which saves claiming it. Returns its id."""
        async with self._adopting:  # those that find no room take it in turns
            while self.room <= 0:
                self._freed.clear()
                await self._freed.wait()
            self._reserved += 1
        try:
            snapshot = await create()
        finally:
            self._reserved -= 1
            self._freed.set()
        lease = lease_of(snapshot.run)
        if snapshot.run.status == "waiting":  # for its turn in a thread
            return lease.run_id
        is_cli = snapshot.run.harness in CODING_CLIS
        if self._can_serve(snapshot.run.needs) and not (is_cli and self._cli_room <= 0):
            if is_cli:
                self._clis.add(lease)
            await asyncio.wait([self._start(lease, snapshot)])
        else:
            await self.runtime.storage.write(leased_runs.release, lease)
        return lease.run_id

    def holds(self, lease: Lease) -> bool:
        return lease in self._tasks

    async def follow(self, scope: Scope, or_while: Callable[[Tx], bool] | None = None) -> None:
        """Work on some runs or goals until they end, or wait for something that only a person can give.

        Meanwhile workers that take everything leave them alone. `or_while` is a reason to stay with waiting work.
        """
        storage = self.runtime.storage
        self.scope.run_ids |= scope.run_ids
        self.scope.goal_ids |= scope.goal_ids
        self._callers |= dict.fromkeys(scope.refs(), contextvars.copy_context())
        self._lacking.clear()  # the caller may have brought them
        self._announce()
        try:
            await through_outages(lambda: storage.write(reservations.reserve, scope, self.name))
            await self._while_moving(scope, or_while)
        finally:
            self.scope.run_ids -= scope.run_ids
            self.scope.goal_ids -= scope.goal_ids
            self._lacking.clear()
            for ref in scope.refs():
                self._callers.pop(ref, None)
            with contextlib.suppress(Unavailable):  # then it lapses instead
                await storage.write(reservations.release, scope, self.name)

    def _follows(self) -> bool:
        """Not once it has met a run whose tools it lacks, which only another worker can take."""
        return bool(self.scope.run_ids or self.scope.goal_ids) and not self._lacking

    async def until_idle(self) -> None:
        """Return when nothing is pending or running, here or on any other worker."""
        await self._while_moving(self.scope)

    async def _while_moving(self, scope: Scope, or_while: Callable[[Tx], bool] | None = None) -> None:
        storage, patience = self.runtime.storage, Patience(scope)

        def is_busy(tx: Tx, lacking: set[str]) -> bool:
            return reservations.is_moving(tx, scope, lacking, patience) or bool(or_while and or_while(tx))

        while True:
            news = self._news
            if mine := [task for lease, task in self._tasks.items() if scope.covers(lease)]:
                await asyncio.wait(mine)
            elif await through_outages(lambda: storage.read(is_busy, set(self._lacking))):
                self._tell_of_wait(patience)
                await _wait(news)
            elif patience.owes_last_try:
                await through_outages(lambda: storage.write(patience.try_last))
            else:
                return

    def _tell_of_wait(self, patience: Patience) -> None:
        """Once a minute, however many callers wait."""
        reason, patience.reason = patience.reason, None
        if reason and time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _QUIET_SECONDS
            log.warning("%s", printable(reason))

    def _announce(self) -> None:
        # A fresh event each time, so that every waiter sees every hint.
        self._news.set()
        self._news = asyncio.Event()

    async def _claim_forever(self) -> None:
        while not self.runtime.stopping:
            news, claimed = self._news, False
            try:
                claimed = bool(self.scope) and self.room > 0 and await through_outages(self._claim)
            except Exception:
                log.exception("Claiming runs failed, and will be tried again.")
            if not claimed:
                await _wait(news)

    async def _claim(self) -> bool:
        """Returns whether there may be more to claim at once."""
        storage, scope, limit = self.runtime.storage, self.scope.copy(), min(self.room, _CLAIM_BATCH)
        if time.monotonic() > self._lacking_until:
            self._lacking, self._lacking_until = set(), time.monotonic() + _LACKING_SECONDS
        needs, first = await storage.read(self._rotation.choose, scope, set(self._lacking), limit, self._cli_room)
        lacking = {each for each in needs if not self._can_serve(each)}
        self._lacking |= lacking
        for each in lacking:
            app = self.runtime.functions.app
            if why := list(filter(None, starmap(app.objection, python_tools.load(each).items()))):
                log.warning("A run is left for another process. %s", python_tools.describe(each, why))
        if lacking:
            self._announce()
            return True
        ids, clis = [run.id for run in first], {run.id for run in first if run.harness in CODING_CLIS}
        leases = await storage.write(claiming.claim, self.name, scope, needs, limit, ids) if needs else []
        self._clis.update(lease for lease in leases if lease.run_id in clis)
        for lease in leases:
            self._start(lease, None)
        return bool(leases)

    def _can_serve(self, needs: str) -> bool:
        return self.runtime.functions.for_run(needs) is not None

    def _start(self, lease: Lease, snapshot: RunSnapshot | None) -> asyncio.Task[None]:
        # Tools see the context variables of the call that awaits their run, and not those of whoever began this worker.
        caller = self._callers.get(lease.goal_id or lease.run_id)
        run = self.execute(lease, snapshot)
        task = self._tasks[lease] = asyncio.create_task(run, context=None if caller is None else caller.copy())
        task.add_done_callback(lambda _: self._forget(lease))
        return task

    def _forget(self, lease: Lease) -> None:
        was_full = self.room <= 0 or (lease in self._clis and self._cli_room <= 0)
        self._clis.discard(lease)
        del self._tasks[lease]
        self._freed.set()
        self._export(lease.run_id)
        if was_full:
            self._announce()

    def _abandon(self, lease: Lease) -> None:
        """The run was cancelled or taken over, so its calls and processes must stop."""
        if (task := self._tasks.get(lease)) and not task.cancelling():
            task.cancel()

    async def execute(self, lease: Lease, snapshot: RunSnapshot | None) -> None:
        storage, context, set_up_wrong = self.runtime.storage, None, False
        about = {"run_id": lease.run_id, "goal_id": lease.goal_id, "task_id": lease.task_id}
        log.info("Run taken up.", extra=about)
        try:
            snapshot = snapshot or await through_outages(lambda: self.runtime.check_ins.submit(lease))
            if snapshot:
                context = RunContext(self.runtime, snapshot)
                await _take_python_tools(context)
                await harnesses.drive(context)
            return
        except (RunReleased, LeaseLost):
            return
        except RemitError as error:
            message, set_up_wrong = error.message, error.code in _SET_UP_FAULTS
        except Exception as error:
            log.exception("Run failed unexpectedly.", extra=about)
            message = f"Remit failed unexpectedly ({type(error).__name__}: {error}). Please report this."
        finally:
            log.info("Run put down.", extra=about)
        with contextlib.suppress(LeaseLost):
            text = context.masker.text(message) if context else message
            await through_outages(
                lambda: storage.write(leased_runs.park_misconfigured if set_up_wrong else leased_runs.fail, lease, text)
            )


async def _take_python_tools(context: RunContext) -> None:
    if not (stored := context.run.needs):
        return
    if (tools := context.runtime.functions.for_run(stored)) is None:  # another process's have been given to it
        await context.call(leased_runs.release)
        raise RunReleased
    context.python_tools, needs = tools, python_tools.load(stored)
    if asking := [name for name in tools if tools[name].requires_approval and not needs[name].get("requires_approval")]:
        await context.call(leased_runs.require_approval, asking)


async def _wait(news: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_POLL_SECONDS * random.uniform(0.75, 1.25)):
            await news.wait()
