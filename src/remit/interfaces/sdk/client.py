"""The Python API: running agents and goals, and deciding what they wait for."""

import asyncio
from collections.abc import Callable, Sequence
from os import PathLike, fspath
from typing import Any

from remit.domain.errors import Invalid
from remit.domain.money import Amount
from remit.domain.parsing import parse
from remit.domain.person_only import with_paths
from remit.domain.specs import Budgeted, FollowUp, GoalSpec, RunSpec
from remit.insight.activity import Activity, of_goal
from remit.interfaces.python_agents import Agent
from remit.interfaces.sdk.changes import Changes
from remit.interfaces.sdk.insight import Insight
from remit.interfaces.sdk.local import blocking
from remit.interfaces.sdk.operations import Operations
from remit.interfaces.sdk.streaming import Events, events_of, streaming
from remit.services.core import views
from remit.services.core.file_contents import Given, read_all
from remit.services.core.views import OutputT
from remit.services.operations import approvals, contexts, foreground, forks, goals, runs, tasks, write_offs
from remit.services.operations.agents import defining
from remit.services.operations.foreground import goal_from, resume_goal, resume_run, start_goal

Folder = str | PathLike[str]


class Remit(Changes, Insight, Operations):
    """Runs agents in this process, as the first user, on the same database as the CLI.

    `async with Remit()` keeps connections open across calls. Leaving it waits for model calls in flight, and hands
    unfinished work back to the queue.
    """

    async def run(
        self,
        agent: Agent[OutputT] | str,
        prompt: str,
        *,
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
        max_steps: int | None = None,
        model: str | None = None,
        fallback_models: Sequence[str] | None = None,
        thread: str | None = None,
        files: Given | Sequence[Given] = (),
        context: object = None,
        workdir: Folder = ".",
        timeout: float | str | None = None,
        auto_approve: bool = False,
        allow: Sequence[str] = (),
        detach: bool = False,
        on_start: Callable[[str], object] | None = None,
    ) -> views.Run[OutputT]:
        """Run an agent, or the stored one of that name, until it ends or waits for a person or for money.

        A failure is in the result's `status` and `error`. Only bad input raises. With neither budget given,
        the limit is $5, and 2 million tokens for free or unpriced models. `detach` only queues the run, for a worker.
        A run whose provider is in trouble uses its `fallback_models`, or waits up to `outage_patience_seconds`.
        `allow` holds rules for calls that need no approval, such as `shell:pytest *`.
        With `thread`, the prompt is the next message of the conversation of that name.
        `files` are images, PDFs and text files, as paths, bytes or `File`s.
        `context` is a dict, model or dataclass for the tools that take a `Context`. The model never sees it.
        `on_start` is given the run's id before its first call. Cancelling the awaiting task pauses the run.
        """
        given: dict[str, Any] = {
            "budget": budget,
            "budget_tokens": budget_tokens,
            "max_steps": max_steps,
            "model": model,
            "fallback_models": fallback_models,
        }
        name = agent if isinstance(agent, str) else agent.name
        given |= {"prompt": prompt, "agent": name, "workdir": fspath(workdir), "timeout": timeout, "thread": thread}
        given |= await _attached(files)
        spec = parse(RunSpec, {**given, "auto_approve": auto_approve, "allow": allow, "context": context})
        async with self._working([] if isinstance(agent, str) else [agent], on_start) as work:
            definition = None if isinstance(agent, str) else agent.spec(work.offered.agents[name])
            work.check_context(spec.context)
            offered = work.offered if definition else self._kept.with_remembered(work.offered)
            if detach:
                return await work.leave_to_workers(await work.begin(defining(definition, runs.create), spec, offered))
            return await work.finish_run(await work.begin_run(runs.Start(spec, offered, definition)))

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
        on_start: Callable[[int], object] | None = None,
        **options: Any,
    ) -> views.Goal:
        """Hand over a goal, in words or as a plan, and work on it until it ends or waits.

        `options` are the keys of a plan: `budget`, `budget_tokens`, `model`, `tools`, `context`, `tasks` and the rest.
        `auto_approve` is your standing approval of whatever stays within the goal's grant.
        `protect` and `editable` add paths to the goal's verifiers.
        """
        plan = goal_from(goal, verify=verify, criteria=criteria, **options)
        plan["agents"] = [*plan.get("agents", ()), *(agent.spec() for agent in agents)]
        spec = parse(GoalSpec, {**plan, "workdir": fspath(workdir), "auto_approve": auto_approve})
        spec = with_paths(spec, protect, editable)
        async with self._working(agents, on_start) as work:
            work.check_context(spec.context)
            offered = self._kept.with_remembered(work.offered)
            created = await work.begin(goals.create if detach else start_goal, spec, offered)
            return created if detach else await work.finish_goal(created.id)

    async def resume(
        self,
        work: views.Run | views.Goal | str | int,
        *,
        agents: Sequence[Agent] = (),
        budget: Amount | None = None,
        budget_tokens: int | str | None = None,
        write_off: bool = False,
        replace_tools: bool = False,
    ) -> Any:
        """Go on with a run (by its id, a string) or a goal (an integer), from the same step.

        A budget is the new total, and `write_off` first releases its estimates.
        In a new process, pass the `agents` whose Python tools it needs.
        `replace_tools` uses their functions even if the work has its own, or those were made with other values.
        """
        ref = work if isinstance(work, str | int) else work.id
        change = parse(Budgeted, {"budget": budget, "budget_tokens": budget_tokens})
        async with self._working(agents) as resumed:
            if isinstance(ref, str):
                run = await resumed.begin(write_offs.preceding(resume_run, write_offs.of_run, write_off), ref, change)
                return await resumed.finish_run(run.id, replace_tools=replace_tools)
            goal_id = await resumed.begin(write_offs.preceding(resume_goal, write_offs.of_goal, write_off), ref, change)
            return await resumed.finish_goal(goal_id, replace_tools=replace_tools)

    stream = streaming(run)

    def stream_resume(self, run: views.RunSummary | str, **options: Any) -> Events[views.Run]:
        """`resume` a run, as events. They begin after the steps that `run` holds. Given an id, they begin now."""
        if not isinstance(run, views.RunSummary | str):
            raise Invalid("Only a run can be streamed. Pass a run or its id, or use `resume` for a goal.")
        ref, known_steps = (run, None) if isinstance(run, str) else (run.id, run.step_count)
        return events_of(self, lambda here: here.resume(ref, **options), known_steps)

    async def continue_run(
        self, /, run: views.Run | str, text: str, *, agents: Sequence[Agent] = (), detach: bool = False, **options: Any
    ) -> views.Run:
        """Follow up on a finished run, in a new run that sees its conversation.

        `options` are `files`, `budget`, `budget_tokens`, `model`, `max_steps`, `timeout`, `auto_approve` and `allow`.
        In a new process, pass the `agents` whose Python tools it needs.
        """
        options |= await _attached(options.pop("files", ()))
        ref, spec = run if isinstance(run, str) else run.id, parse(FollowUp, {"text": text, **options})
        async with self._working(agents) as work:
            if detach:
                return await work.queue(forks.continue_run, ref, spec)
            return await work.finish_run(await work.begin(foreground.continue_run, ref, spec))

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
        async with self._working(agents) as work:
            if detach:
                return await work.queue(goals.continue_goal, ref, spec)
            return await work.finish_goal(await work.begin(foreground.continue_goal, ref, spec))

    async def activity(self, goal_id: int | str) -> list[Activity]:
        """What a goal's running agents are doing now."""
        return (await self.read(of_goal, goal_id)).items

    async def get_run(self, run_id: str) -> views.Run:
        return await self.read(runs.get, run_id)

    async def get_goal(self, goal_id: int | str) -> views.Goal:
        return await self.read(goals.get, goal_id)

    async def get_context(self, work: views.RunSummary | views.GoalSummary | str | int) -> dict[str, Any]:
        """What a run (by its id, a string) or a goal (an integer) was given as its `context`."""
        ref = work if isinstance(work, str | int) else work.id
        found = await (self.read(contexts.of_run, ref) if isinstance(ref, str) else self.read(contexts.of_goal, ref))
        return found.context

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
        self._kept.let_go(ref)

    run_sync = blocking(run)
    delegate_sync = blocking(delegate)
    resume_sync = blocking(resume)
    continue_run_sync = blocking(continue_run)
    continue_goal_sync = blocking(continue_goal)
    approve_sync = blocking(approve)
    reject_sync = blocking(reject)
    recheck_sync = blocking(recheck)
    cancel_sync = blocking(cancel)
    get_run_sync = blocking(get_run)
    get_goal_sync = blocking(get_goal)
    get_context_sync = blocking(get_context)
    approvals_sync = blocking(approvals)


async def _attached(files: Given | Sequence[Given]) -> dict[str, Any]:
    return {"files": await asyncio.to_thread(read_all, files)} if files else {}
