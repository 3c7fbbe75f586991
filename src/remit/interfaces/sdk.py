"""The Python API."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import wraps
from os import PathLike, fspath
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from remit.domain.money import Amount
from remit.domain.parsing import parse
from remit.domain.specs import AgentSpec, Budgeted, GoalSpec, RunSpec
from remit.domain.states import LIVE_RUN
from remit.interfaces import launching
from remit.interfaces.sdk_insight import Insight
from remit.runtime.context import Runtime
from remit.runtime.definitions import Agent, tools_of
from remit.runtime.worker import Worker
from remit.runtime.writer import Batches
from remit.services import agents as agent_service
from remit.services import approvals, goals, lifecycle, owner, queue, runs, views
from remit.services.actors import Actor
from remit.services.queue import Scope
from remit.settings import Settings
from remit.store.database import Database
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")
Folder = str | PathLike[str]
_Starts = Batches[RunSpec, lifecycle.Standing]


@dataclass
class _Open:
    actor: Actor
    worker: Worker
    starts: _Starts
    defined: dict[str, AgentSpec]


def _blocking(
    method: "Callable[Concatenate[Remit, P], Coroutine[Any, Any, R]]",
) -> "Callable[Concatenate[Remit, P], R]":
    @wraps(method)
    def blocking(self: "Remit", /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = method(Remit(settings=self.settings), *args, **kwargs)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return asyncio.run(work)
        with ThreadPoolExecutor(1) as thread:  # a notebook's own loop is already running
            return thread.submit(asyncio.run, work).result()

    return blocking


class Remit(Insight):
    """Runs agents in this process, as the first user, on the same database as the CLI.

    `async with Remit()` keeps connections open across calls. Leaving it hands unfinished work back to the queue.
    """

    def __init__(self, database_url: str | None = None, *, settings: Settings | None = None) -> None:
        self.settings = settings or Settings.load(database_url=database_url or None)
        self._open: _Open | None = None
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
    async def _opened(self) -> AsyncIterator[_Open]:
        if self._open:
            yield self._open
            return
        with await asyncio.to_thread(Database, self.settings) as db:
            actor = await asyncio.to_thread(owner.first_user, db)
            async with contextlib.aclosing(Runtime(db)) as runtime, Worker(runtime) as worker:
                starts = _Starts(lambda specs: runtime.storage.write(_start_leased, actor, worker.name, specs))
                yield _Open(actor, worker, starts, {})

    @contextlib.asynccontextmanager
    async def _working(self, agents: Sequence[Agent] = ()) -> AsyncIterator[tuple[Actor, Worker]]:
        async with self._opened() as opened:
            await _define(opened, agents)
            yield opened.actor, opened.worker

    async def read(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call any reading operation of `remit.services` or `remit.insight` as the first user."""
        async with self._opened() as opened:
            return await opened.worker.runtime.storage.read(operation, opened.actor, *args, **kwargs)

    async def write(self, operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Like `read`, for an operation that changes something."""
        async with self._opened() as opened:
            return await opened.worker.runtime.storage.write(operation, opened.actor, *args, **kwargs)

    async def run(
        self,
        agent: Agent | str,
        prompt: str,
        *,
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
        max_steps: int | None = None,
        model: str | None = None,
        workdir: Folder = ".",
        timeout: float | str | None = None,
        auto_approve: bool = False,
        detach: bool = False,
    ) -> views.Run:
        """Run an agent, or the stored one of that name, until it ends or waits for a person or for money.

        A failure is in the result's `status` and `error`. Only bad input raises. With neither budget given,
        the limit is $5 and 2 million tokens. `detach` only queues the run, for a worker.
        """
        given = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "model": model}
        name = agent if isinstance(agent, str) else agent.name
        given |= {"prompt": prompt, "agent": name, "workdir": fspath(workdir), "timeout": timeout}
        spec = parse(RunSpec, {**given, "auto_approve": auto_approve})
        async with self._opened() as opened:
            worker, storage = opened.worker, opened.worker.runtime.storage
            await _define(opened, [] if isinstance(agent, str) else [agent])
            if detach:
                return await storage.write(runs.create, opened.actor, spec)
            return await _finish_run(opened, await worker.adopt(lambda: opened.starts.write(spec)))

    async def delegate(
        self,
        /,
        goal: str | dict[str, Any],
        *,
        agents: Sequence[Agent] = (),
        verify: str | None = None,
        criteria: str | None = None,
        workdir: Folder = ".",
        auto_approve: bool = False,
        detach: bool = False,
        **options: Any,
    ) -> views.Goal:
        """Hand over a goal, in words or as a plan, and work on it until it ends or waits.

        `options` are the keys of a plan: `budget`, `budget_tokens`, `model`, `tools`, `tasks` and the rest.
        `auto_approve` is your standing approval of whatever stays within the goal's grant.
        """
        plan = launching.goal_from(goal, verify=verify, criteria=criteria, **options)
        plan["agents"] = [*plan.get("agents", ()), *(agent.spec() for agent in agents)]
        spec = parse(GoalSpec, {**plan, "workdir": fspath(workdir), "auto_approve": auto_approve})
        async with self._opened() as opened:
            opened.worker.add_tools(tools := tools_of(agents))
            opened.defined.clear()  # the plan may edit them
            start = goals.create if detach else launching.start_goal
            created = await opened.worker.runtime.storage.write(start, opened.actor, spec, tools)
            return created if detach else await _finish_goal(opened, created.id)

    async def resume(
        self,
        work: views.Run | views.Goal | str | int,
        *,
        agents: Sequence[Agent] = (),
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
    ) -> Any:
        """Go on with a run (by its id, a string) or a goal (an integer), from the same step.

        A budget is the new total. In a new process, pass the `agents` whose Python tools it needs.
        """
        ref = work if isinstance(work, str | int) else work.id
        change = parse(Budgeted, {"budget": budget, "budget_tokens": budget_tokens})
        async with self._opened() as opened:
            opened.worker.add_tools(tools_of(agents))
            storage = opened.worker.runtime.storage
            if isinstance(ref, str):
                await storage.write(launching.resume_run, opened.actor, ref, change)
                return await _finish_run(opened, ref)
            await storage.write(launching.resume_goal, opened.actor, ref, change)
            return await _finish_goal(opened, ref)

    async def get_run(self, run_id: str) -> views.Run:
        return await self.read(runs.get, run_id)

    async def get_goal(self, goal_id: int | str) -> views.Goal:
        return await self.read(goals.get, goal_id)

    async def approvals(self) -> list[views.Approval]:
        """The newest thousand that wait for you."""
        return (await self.read(approvals.page, limit=1000)).items

    async def approve(self, approval_id: int, *, value: str | None = None) -> views.Approval:
        """Then `resume` the work, unless a worker is running."""
        return await self.write(approvals.approve, approval_id, value)

    async def reject(self, approval_id: int, reason: str | None = None) -> views.Approval:
        return await self.write(approvals.reject, approval_id, reason)

    async def cancel(self, work: views.Run | views.Goal | str | int) -> None:
        ref = work if isinstance(work, str | int) else work.id
        await (self.write(runs.cancel, ref) if isinstance(ref, str) else self.write(goals.cancel, ref))

    run_sync = _blocking(run)
    delegate_sync = _blocking(delegate)
    resume_sync = _blocking(resume)
    approve_sync = _blocking(approve)
    reject_sync = _blocking(reject)
    approvals_sync = _blocking(approvals)
    why_sync = _blocking(Insight.why)
    stats_sync = _blocking(Insight.stats)
    fork_sync = _blocking(Insight.fork)
    evaluate_sync = _blocking(Insight.evaluate)
    import_recordings_sync = _blocking(Insight.import_recordings)
    compare_evals_sync = _blocking(Insight.compare_evals)


async def _define(opened: _Open, agents: Sequence[Agent]) -> None:
    for agent in agents:
        spec, tools = agent.spec(), tools_of([agent])
        opened.worker.add_tools(tools)
        if opened.defined.get(spec.name) != spec:
            await opened.worker.runtime.storage.write(agent_service.define, opened.actor, spec, tools)
            opened.defined[spec.name] = spec


def _start_leased(tx: Tx, actor: Actor, worker: str, specs: list[RunSpec]) -> list[lifecycle.Standing]:
    leased = queue.leased_to(tx, worker)
    return [lifecycle.standing(tx, launching.start_run(tx, actor, spec, **leased)) for spec in specs]


async def _finish_run(opened: _Open, run_id: str) -> views.Run:
    storage = opened.worker.runtime.storage
    run = await storage.read(runs.get, opened.actor, run_id)
    if run.status in LIVE_RUN:
        await opened.worker.follow(launching.scope_of(run))
        run = await storage.read(runs.get, opened.actor, run_id)
    return run


async def _finish_goal(opened: _Open, goal_id: int) -> views.Goal:
    await opened.worker.follow(Scope(goal_ids={goal_id}))
    return await opened.worker.runtime.storage.read(goals.get, opened.actor, goal_id)
