"""The Python API: running agents and goals, and deciding what they wait for."""

from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any

from remit.domain.money import Amount
from remit.domain.parsing import parse
from remit.domain.person_only import with_paths
from remit.domain.specs import Budgeted, FollowUp, GoalSpec, RunSpec
from remit.domain.states import LIVE_RUN
from remit.insight.activity import Activity, of_goal
from remit.interfaces.python_agents import Agent, tools_of
from remit.interfaces.sdk.changes import Changes
from remit.interfaces.sdk.insight import Insight
from remit.interfaces.sdk.local import Open, blocking
from remit.interfaces.sdk.operations import Operations
from remit.services.core import views
from remit.services.core.leases import Scope
from remit.services.operations import approvals, foreground, forks, goals, runs, tasks
from remit.services.operations.foreground import goal_from, resume_goal, resume_run, scope_of, start_goal

Folder = str | PathLike[str]


class Remit(Changes, Insight, Operations):
    """Runs agents in this process, as the first user, on the same database as the CLI.

    `async with Remit()` keeps connections open across calls. Leaving it hands unfinished work back to the queue.
    """

    async def run(
        self,
        agent: Agent | str,
        prompt: str,
        *,
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
        max_steps: int | None = None,
        model: str | None = None,
        thread: str | None = None,
        workdir: Folder = ".",
        timeout: float | str | None = None,
        auto_approve: bool = False,
        allow: Sequence[str] = (),
        detach: bool = False,
    ) -> views.Run:
        """Run an agent, or the stored one of that name, until it ends or waits for a person or for money.

        A failure is in the result's `status` and `error`. Only bad input raises. With neither budget given,
        the limit is $5 and 2 million tokens. `detach` only queues the run, for a worker.
        `allow` holds rules for calls that need no approval, such as `shell:pytest *`.
        With `thread`, the prompt is the next message of the conversation of that name.
        """
        given = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "model": model}
        name = agent if isinstance(agent, str) else agent.name
        given |= {"prompt": prompt, "agent": name, "workdir": fspath(workdir), "timeout": timeout, "thread": thread}
        spec = parse(RunSpec, {**given, "auto_approve": auto_approve, "allow": allow})
        async with self._working([] if isinstance(agent, str) else [agent]) as opened:
            if detach:
                return await opened.storage.write(runs.create, opened.actor, spec)
            return await _finish_run(opened, await opened.worker.adopt(lambda: opened.starts.submit(spec)))

    async def delegate(
        self,
        /,
        goal: str | dict[str, Any],
        *,
        agents: Sequence[Agent] = (),
        verify: str | None = None,
        criteria: str | None = None,
        protect: Sequence[str] = (),
        editable: Sequence[str] = (),
        workdir: Folder = ".",
        auto_approve: bool = False,
        detach: bool = False,
        **options: Any,
    ) -> views.Goal:
        """Hand over a goal, in words or as a plan, and work on it until it ends or waits.

        `options` are the keys of a plan: `budget`, `budget_tokens`, `model`, `tools`, `allow`, `tasks` and the rest.
        `auto_approve` is your standing approval of whatever stays within the goal's grant.
        `protect` and `editable` add paths to the goal's verifiers.
        """
        plan = goal_from(goal, verify=verify, criteria=criteria, **options)
        plan["agents"] = [*plan.get("agents", ()), *(agent.spec() for agent in agents)]
        spec = parse(GoalSpec, {**plan, "workdir": fspath(workdir), "auto_approve": auto_approve})
        spec = with_paths(spec, protect, editable)
        async with self._opened() as opened:
            opened.worker.add_tools(tools := tools_of(agents))
            opened.defined.clear()  # the plan may edit them
            start = goals.create if detach else start_goal
            created = await opened.storage.write(start, opened.actor, spec, tools)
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
            if isinstance(ref, str):
                run = await opened.storage.write(resume_run, opened.actor, ref, change)
                return await _finish_run(opened, run.id)
            await opened.storage.write(resume_goal, opened.actor, ref, change)
            return await _finish_goal(opened, ref)

    async def continue_run(
        self, /, run: views.Run | str, text: str, *, agents: Sequence[Agent] = (), detach: bool = False, **options: Any
    ) -> views.Run:
        """Follow up on a finished run, in a new run that sees its conversation.

        `options` are `budget`, `budget_tokens`, `model`, `max_steps`, `timeout`, `auto_approve` and `allow`.
        In a new process, pass the `agents` whose Python tools it needs.
        """
        ref, spec = run if isinstance(run, str) else run.id, parse(FollowUp, {"text": text, **options})
        async with self._opened() as opened:
            if detach:
                return await opened.storage.write(forks.continue_run, opened.actor, ref, spec)
            opened.worker.add_tools(tools_of(agents))
            return await _finish_run(
                opened, await opened.storage.write(foreground.continue_run, opened.actor, ref, spec)
            )

    async def continue_goal(
        self,
        /,
        goal: views.Goal | int | str,
        text: str,
        *,
        agents: Sequence[Agent] = (),
        detach: bool = False,
        **options: Any,
    ) -> views.Goal:
        """Follow up on a finished goal, in a new goal with its folder, team, grant and check. See `continue_run`."""
        ref, spec = goal if isinstance(goal, int | str) else goal.id, parse(FollowUp, {"text": text, **options})
        async with self._opened() as opened:
            if detach:
                return await opened.storage.write(goals.continue_goal, opened.actor, ref, spec)
            opened.worker.add_tools(tools_of(agents))
            goal_id = await opened.storage.write(foreground.continue_goal, opened.actor, ref, spec)
            return await _finish_goal(opened, goal_id)

    async def activity(self, goal_id: int | str) -> list[Activity]:
        """What a goal's running agents are doing now."""
        return (await self.read(of_goal, goal_id)).items

    async def get_run(self, run_id: str) -> views.Run:
        return await self.read(runs.get, run_id)

    async def get_goal(self, goal_id: int | str) -> views.Goal:
        return await self.read(goals.get, goal_id)

    async def approvals(self) -> list[views.Approval]:
        """The newest thousand that wait for you."""
        return (await self.read(approvals.page, limit=1000)).items

    async def approve(
        self, approval_id: int, *, value: str | None = None, always: bool = False, allow: str | None = None
    ) -> views.Approval:
        """Then `resume` the work, unless a worker is running.

        `always` also makes the approval's `offered_rule` for its goal or run, and `allow` a rule of your own.
        """
        return await self.write(approvals.approve, approval_id, value, always=always, allow=allow)

    async def reject(self, approval_id: int, reason: str | None = None) -> views.Approval:
        return await self.write(approvals.reject, approval_id, reason)

    async def recheck(self, task_id: int) -> views.TaskDetail:
        """Run a check again that gave no verdict. Then `resume` the goal, unless a worker is running."""
        return await self.write(tasks.recheck, task_id)

    async def cancel(self, work: views.Run | views.Goal | str | int) -> None:
        ref = work if isinstance(work, str | int) else work.id
        await (self.write(runs.cancel, ref) if isinstance(ref, str) else self.write(goals.cancel, ref))

    run_sync = blocking(run)
    delegate_sync = blocking(delegate)
    resume_sync = blocking(resume)
    continue_run_sync = blocking(continue_run)
    continue_goal_sync = blocking(continue_goal)
    approve_sync = blocking(approve)
    reject_sync = blocking(reject)
    recheck_sync = blocking(recheck)
    approvals_sync = blocking(approvals)


async def _finish_run(opened: Open, run_id: str) -> views.Run:
    run = await opened.results.submit(run_id)
    if run.status in LIVE_RUN:
        await opened.worker.follow(scope_of(run))
        run = await opened.results.submit(run_id)
    return run


async def _finish_goal(opened: Open, goal_id: int) -> views.Goal:
    await opened.worker.follow(Scope(goal_ids={goal_id}))
    return await opened.storage.read(goals.get, opened.actor, goal_id)
