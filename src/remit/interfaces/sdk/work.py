"""One call of the Python API that starts or resumes work, and sees it through."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from remit.domain import output_schemas
from remit.domain.errors import LeaseLost
from remit.domain.python_tools import PythonTools, is_for_anyone
from remit.domain.states import LIVE_GOAL, LIVE_RUN, RunStatus, Wait
from remit.evals import grading, trials
from remit.evals.views import Eval
from remit.interfaces.python_agents import Agent
from remit.interfaces.sdk.kept_tools import KeptTools, Ref
from remit.runtime.tools.output_types import TypedTool
from remit.runtime.worker.feed import POLL_SECONDS, Feed
from remit.runtime.worker.worker import Worker
from remit.services.core import views
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope, lease_of
from remit.services.execution import leased_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.operations import goals, interruptions, python_needs, runs
from remit.services.operations.foreground import scope_of
from remit.services.queue import reservations
from remit.services.queue.provider_health import Patience
from remit.store.async_database import Storage, through_outages
from remit.store.batching import Batches
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")
OnStart = Callable[[Any], object]


@dataclass
class Open:
    actor: Actor
    worker: Worker
    storage: Storage
    # Runs that begin or end together share a transaction.
    starts: Batches[runs.Start, RunSnapshot]
    results: Batches[str, views.Run]
    stopping: set[asyncio.Task[None]] = field(default_factory=set)  # the work of calls that were cancelled
    streams: set[asyncio.Task[Any]] = field(default_factory=set)  # the calls whose events are being read


class Work:
    """`begin` it and then `finish` it. If the caller is cancelled anywhere between, `interrupt` it."""

    def __init__(
        self, opened: Open, kept: KeptTools, agents: Sequence[Agent], on_start: OnStart | None, feed: Feed | None
    ) -> None:
        self._feed = feed
        self.opened, self._kept, self._agents, self._on_start = opened, kept, agents, on_start
        self.offered, self._tools = kept.take(agents)
        self.ref: Ref | None = None
        self._scope = Scope()
        self._equipped: set[str] = set()
        self._beginning: asyncio.Future[Any] | None = None
        self._following: asyncio.Future[Any] | None = None

    def check_context(self, data: dict[str, Any] | None) -> None:
        for agent in self._agents:
            agent.check_context(data)

    async def begin(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Commit an operation that returns the work, or its id."""
        return await self._begin(self.opened.storage.write(operation, self.opened.actor, *args, **kwargs))

    async def queue(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Begin a follow-up that is left to workers. It has its source's tools, which must now outlast the source."""
        queued = await self.begin(operation, *args, **kwargs)
        await self._equip()
        return queued

    async def begin_run(self, start: runs.Start) -> str:
        """Start a lone run, and execute it until it ends or waits."""
        return await self.opened.worker.adopt(lambda: self._begin(self.opened.starts.submit(start)))

    async def _begin(self, commit: Awaitable[R]) -> R:
        self._beginning = beginning = asyncio.ensure_future(commit)  # it commits even if the caller is cancelled
        begun: Any = await asyncio.shield(beginning)
        await self._note(begun)
        return beginning.result()

    async def _note(self, begun: RunSnapshot | views.RunSummary | views.Goal | Eval | Ref) -> None:
        ref = begun if isinstance(begun, str | int) else begun.run.id if isinstance(begun, RunSnapshot) else begun.id
        if isinstance(begun, Eval):
            self._scope = Scope.of(await self.opened.storage.read(trials.unscored_runs, begun.id))
        else:
            self._scope = scope_of(begun) if isinstance(begun, views.RunSummary) else Scope.of([ref])
        self.ref = ref
        # The work's own come first. Were they let go here, a namesake from `agents` could take their place.
        for each in self._scope.refs():
            self._kept.keep(each, self._kept.of(each) or self._tools)
        self._tools = self._tools or self._kept.of(ref)
        if self._feed:
            self._feed.follow(str(ref), begun.step_count if isinstance(begun, views.RunSummary) else 0)
        if self._on_start:
            self._on_start(ref)

    async def leave_to_workers(self, run: views.Run) -> views.Run:
        """A detached run is returned at once, unless its events are being read."""
        if not self._feed:
            return run
        read, patience = self.opened.storage.read, Patience(self._scope)
        while await through_outages(lambda: read(reservations.is_moving, self._scope, (), patience)):
            await asyncio.sleep(POLL_SECONDS)
        return await self.finish_run(run.id)

    async def finish_run(self, run_id: str, *, replace_tools: bool = False) -> views.Run:
        run = await self.opened.results.submit(run_id)
        if run.status in LIVE_RUN:
            await self._follow(lambda: self.opened.worker.follow(self._scope), replace_tools)
            run = await self.opened.results.submit(run_id)
        while run.waiting_for == Wait.THREAD and await self._equip_ahead(run_id):
            await self._follow(lambda: self.opened.worker.follow(self._scope))
            run = await self.opened.results.submit(run_id)
        if run.status not in LIVE_RUN:
            try:
                run = await self._typed(run)
            finally:
                self._kept.let_go(run.id, run)
        return run

    async def _equip_ahead(self, run_id: str) -> bool:
        """Give the offered tools to an earlier message of the thread whose process is gone. False if there is none.

        A closure is never given, since it was made for this call.
        """
        storage, functions = self.opened.storage, self._kept.functions
        ahead = await storage.read(runs.ahead_of, self.opened.actor, run_id)
        if ahead.status != RunStatus.PENDING or ahead.id in self._equipped:
            return False
        self._equipped.add(ahead.id)
        plain = PythonTools({name: needs for name, needs in self.offered.agents.items() if is_for_anyone(needs)})
        await storage.write(python_needs.bind, Scope.of([ahead.id]), plain, functions, chosen=False)
        return True

    async def _typed(self, run: views.Run) -> views.Run:
        """With its output as an instance of its agent's type, if that is at hand."""
        tools = self._tools  # the run's own, where no agents were given
        if self.offered.agents:
            given = self.offered.agents.get(run.agent or "", {}).values()
            tools = self._kept.functions.named(need["instance"] for need in given)
        typed = next((tool for tool in tools if isinstance(tool, TypedTool)), None)
        if typed and run.status == RunStatus.SUCCEEDED and any(s.tool_name == output_schemas.TOOL for s in run.steps):
            return await asyncio.to_thread(typed.typed, run)
        return run

    async def finish_goal(self, goal_id: int, *, replace_tools: bool = False) -> views.Goal:
        await self._follow(lambda: self.opened.worker.follow(self._scope), replace_tools)
        goal = await self.opened.storage.read(goals.get, self.opened.actor, goal_id)
        if goal.status not in LIVE_GOAL:
            self._kept.let_go(goal.id, goal)
        return goal

    async def finish_eval(self, eval_id: int) -> Eval:
        found = await self._follow(lambda: grading.run_and_score(self.opened.worker, self.opened.actor, eval_id))
        if found.finished_at:
            self._kept.sweep(self._scope.refs())
        return found

    async def _equip(self, replace_tools: bool = False) -> None:
        """Give the work the offered tools where it lacks its own, and keep all that it then has until it ends."""
        functions, storage = self._kept.functions, self.opened.storage
        named = await through_outages(
            lambda: storage.write(python_needs.bind, self._scope, self.offered, functions, replace_tools)
        )
        self._tools = functions.named(named) or self._tools
        for ref in self._scope.refs():
            self._kept.keep(ref, self._tools)

    async def _follow(self, follow: Callable[[], Coroutine[Any, Any, R]], replace_tools: bool = False) -> R:
        await self._equip(replace_tools)
        # Shielded, so that it is kept from other workers until `interrupt` has paused it.
        self._following = following = asyncio.create_task(follow())
        return await asyncio.shield(following)

    async def tidy(self) -> None:
        """Let go of the tools of work that has ended elsewhere."""
        if refs := self._kept.to_sweep():
            self._kept.sweep(set(refs) - await self.opened.storage.read(python_needs.unfinished, refs))

    async def interrupt(self) -> None:
        """It goes on in a task of its own, since web frameworks cancel a handler again at every `await`."""
        stopping = asyncio.create_task(self._pause())
        self.opened.stopping.add(stopping)
        stopping.add_done_callback(self.opened.stopping.discard)
        await asyncio.wait([stopping])

    async def _pause(self) -> None:
        if self._beginning is None:
            return
        await asyncio.wait([self._beginning])
        if self._beginning.cancelled() or self._beginning.exception():
            return
        begun, storage = self._beginning.result(), self.opened.storage
        try:
            if self.ref is None:
                with contextlib.suppress(Exception):  # the caller's own callback, with nobody left to tell
                    await self._note(begun)
            await storage.write(interruptions.pause, self._scope)
            if isinstance(begun, RunSnapshot) and not self.opened.worker.holds(lease_of(begun.run)):
                with contextlib.suppress(LeaseLost):
                    await storage.write(leased_runs.release, lease_of(begun.run))
        finally:
            if self._following:
                self._following.cancel()
                await asyncio.wait([self._following])
