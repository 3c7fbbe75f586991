"""Working on a run or goal in this process: progress, approvals at the terminal, and the exit code."""

import asyncio
import contextlib
import signal
from collections.abc import Awaitable, Callable
from typing import NoReturn

import typer

from remit.domain.errors import Invalid
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import Budgeted
from remit.domain.states import LIVE_GOAL, LIVE_RUN, RunStatus
from remit.domain.text import printable
from remit.interfaces.cli.common import DONE, FAILED, WAITING, show
from remit.interfaces.cli.questions import Questions
from remit.interfaces.cli.render import approvals as render_approvals
from remit.interfaces.cli.render import changes as render_changes
from remit.interfaces.cli.render import work as render
from remit.interfaces.cli.render.progress import Display, GoalWatcher, RunWatcher, Watcher
from remit.interfaces.cli.render.terminal import err, run_ref, say, spend, status
from remit.interfaces.python_agents import load_app
from remit.providers import catalog
from remit.runtime.core.context import Runtime
from remit.runtime.core.functions import Functions
from remit.runtime.worker.worker import Worker
from remit.services.core import consents, views, workspaces
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.operations import agents, approvals, goals, runs
from remit.services.operations.foreground import resume_goal, resume_run, scope_of
from remit.services.queue import reservations
from remit.store.database import Database

INTERRUPTED = 130
_STOPPING = "Stopping, once calls in flight have finished. Press Ctrl-C again to abandon them."
_ABANDONING = "Abandoning any calls in flight. They are booked as estimates, which `resume --write-off` releases."


def register_app(db: Database, actor: Actor, module: str | None) -> PythonTools:
    """Store the agents of `--app MODULE`, and return its tools."""
    defined, tools = load_app(module) if module else ([], NO_PYTHON_TOOLS)
    for agent in defined:
        db.write(agents.define, actor, agent.spec(), tools)
    return tools


def work(
    db: Database,
    tools: PythonTools,
    job: Callable[[Worker], Awaitable[object]],
    scope: Scope | None = None,
    concurrency: int | None = None,
    tell: Callable[[str], object] = say,
) -> bool:
    """Run `job` with a worker, and return False if a signal stopped it.

    The first signal lets calls in flight finish, so that nothing paid for is lost. A second doesn't wait.
    """

    async def main() -> bool:
        this, signalled = asyncio.current_task(), False
        assert this
        runtime = Runtime(db, Functions(tools))

        def stop() -> None:
            nonlocal signalled
            runtime.abandoning = signalled
            signalled = runtime.stopping = True  # now, or a run could start a call while the job winds up
            this.cancel()
            with contextlib.suppress(OSError):  # Ctrl-C may have ended the reader of a pipe
                tell(_ABANDONING if runtime.abandoning else _STOPPING)

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop)
        with contextlib.suppress(asyncio.CancelledError):
            async with contextlib.aclosing(runtime), Worker(runtime, scope, concurrency) as worker:
                await job(worker)
        return not signalled

    return asyncio.run(main())


def _execute(db: Database, actor: Actor, tools: PythonTools, scope: Scope, watch: Callable[[Runtime], Watcher]) -> bool:
    async def job(worker: Worker) -> None:
        storage = worker.runtime.storage
        async with Display(watch(worker.runtime)) as display, asyncio.TaskGroup() as group:
            questions = Questions(storage, actor, scope, display)
            asking = group.create_task(questions.keep_asking())
            # While a question is open the work stays here, or an idle server would take it, with its own keys.
            await worker.follow(scope, or_while=lambda tx: questions.next(tx) is not None)
            asking.cancel()

    if _is_running(db, actor, scope):
        say(f"Another process is at work on it. If that died, this takes over within {db.settings.lease_seconds:g} s.")
    fetch_models(db, scope)
    try:
        return work(db, tools, job)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


def _is_running(db: Database, actor: Actor, scope: Scope) -> bool:
    alone = (db.read(runs.summary, actor, run_id).status == RunStatus.RUNNING for run_id in scope.run_ids)
    teams = (db.read(runs.page, actor, goal=goal, status=RunStatus.RUNNING, limit=1).items for goal in scope.goal_ids)
    return any(alone) or any(teams)


def fetch_models(db: Database, scope: Scope) -> None:
    """Before the live display, which would garble a progress bar, and while Ctrl-C can still stop a download."""
    for spec in db.read(reservations.models_of, scope):
        if spec.startswith("local:"):
            from remit.providers import local

            with contextlib.suppress(Invalid):  # the run meets the same error, and keeps it on record
                local.fetch(catalog.resolve(spec, db.settings))


def _waiting(db: Database, actor: Actor, scope: Scope) -> list[views.Approval]:
    goal_id, run_id = next(iter(scope.goal_ids), None), next(iter(scope.run_ids), None)
    return db.read(approvals.page, actor, goal_id=goal_id, run_id=run_id).items[::-1]


def _how_to_go_on(db: Database, actor: Actor, scope: Scope, resume: str, waiting_runs: list[views.RunSummary]) -> None:
    pending = _waiting(db, actor, scope)
    for approval in pending:
        err.print("", render_approvals.approval(approval))
        say(f"\nDecide with:  remit approvals approve {approval.id}  (or reject {approval.id} --reason TEXT)")
        if render_approvals.is_broken_check(approval):
            say(f"Or run the check again with:  remit tasks recheck {approval.task_id}")
        if approval.offered_rule:
            say(f"Add --always to {render_approvals.always(approval)}")
    for reason in list(dict.fromkeys(run.reason for run in waiting_runs if run.waiting_for == "resume"))[:5]:
        say(reason or "")
    stalled = {run.waiting_on: run.reason for run in waiting_runs if run.waiting_for == "provider"}
    for reason in list(stalled.values())[:5]:
        say(reason or "")
    short = {run.waiting_on or "": run for run in waiting_runs if run.waiting_for == "budget"}
    for limit, run in list(short.items())[:5]:
        say(run.reason or "")
        if "@" in limit:
            say("It goes on next month, or once you raise --monthly-budget with `remit users edit` or `agents edit`.")
        else:
            command = resume if limit.startswith("goal:") else f"remit runs resume {run_ref(run.id)}"
            say(f"Raise the limit and go on with:  {command} --budget DOLLARS  (or --budget-tokens N)")
    if not short:
        say(f"{'Then go' if pending else 'Go'} on with:  {resume}")


def go_on(db: Database, actor: Actor, approval: views.Approval) -> NoReturn:
    """Work here on what an approval held up."""
    if approval.goal_id:
        finish_goal(db, actor, db.write(resume_goal, actor, approval.goal_id, Budgeted()), False)
    finish_run(db, actor, db.write(resume_run, actor, str(approval.run_id), Budgeted()).id, False)


def finish_run(
    db: Database, actor: Actor, run_id: str, as_json: bool, tools: PythonTools = NO_PYTHON_TOOLS
) -> NoReturn:
    scope = scope_of(db.read(runs.summary, actor, run_id))

    def watch(runtime: Runtime) -> Watcher:
        return RunWatcher(runtime, actor, run_id, db.read(runs.summary, actor, run_id).step_count)

    finished = _execute(db, actor, tools, scope, watch)
    run = db.read(runs.get, actor, run_id)
    show(run, as_json, lambda run: run.final_answer is not None and print(printable(run.final_answer)))
    tokens = run.input_tokens + run.output_tokens
    say(
        "Run ",
        status(run.status),
        f": {spend(run.cost_micros, tokens, run.estimated_micros)}. See how with:  remit runs show {run_ref(run.id)}",
    )
    if run.status not in LIVE_RUN and (why := run.error or run.reason):
        say(why)
    for line in render_changes.outcome(run, "remit runs", run_ref(run.id)):
        say(line)
    if run.status not in LIVE_RUN:
        raise typer.Exit(DONE if run.status == "succeeded" else FAILED)
    if (ahead := db.read(runs.ahead_of, actor, run.id)).id != run.id:
        say(f"It waits for an earlier message of its thread, run {run_ref(ahead.id)}, which is {ahead.status}.")
        say(f"To go on without that one:  remit runs cancel {run_ref(ahead.id)}")
        scope = scope_of(ahead)
    if finished and ahead.status == "pending":
        say(ahead.reason or "")
    _how_to_go_on(db, actor, scope, f"remit runs resume {run_ref(run.id)}", [ahead])
    raise typer.Exit(WAITING if finished else INTERRUPTED)


def _what_next(goal: views.Goal) -> None:
    further = {
        f"remit goals report {goal.id}": "the whole story, as one HTML page",
        f"remit runs list --goal {goal.id}": "each agent's run",
        "remit runs show ID": "every step of one, with its cost",
    }
    if goal.status != "stuck":
        further[f"remit goals continue {goal.id} TEXT"] = "a follow-up, with the same team and check"
    say("\nLook further:", *(f"\n  {command:<28}  {shows}" for command, shows in further.items()))
    if goal.status != "stuck":
        return
    setback = next(
        (task for task in goal.tasks if task.status in ("failed", "cancelled") and not task.superseded), None
    )
    if setback:
        say(f"\nTry a task again with:  remit tasks retry {setback.id}  (or cancel {setback.id}, to go without it)")
    say("Then" if setback else "\nOnce the cause is put right,", f" go on with:  remit goals resume {goal.id}")


def say_if_in_place(db: Database, goal_id: int) -> None:
    if (workspace := db.read(workspaces.of_goal, goal_id)) and workspace.reason:
        say(render_changes.in_place(workspace.reason))
    if notice := db.read(consents.notice, goal_id):
        say(notice)


def finish_goal(
    db: Database, actor: Actor, goal_id: int, as_json: bool, tools: PythonTools = NO_PYTHON_TOOLS
) -> NoReturn:
    def watch(runtime: Runtime) -> Watcher:
        latest = db.read(goals.channel, actor, goal_id, limit=1, oldest_first=False).items[0]
        return GoalWatcher(runtime.storage, actor, goal_id, str(latest.id))

    say_if_in_place(db, goal_id)
    scope = Scope(goal_ids={goal_id})
    finished = _execute(db, actor, tools, scope, watch)
    goal = db.read(goals.get, actor, goal_id)
    show(goal, as_json, render.goal)
    if goal.status not in LIVE_GOAL or goal.status == "stuck":
        _what_next(goal)
        if goal.status != "completed" or goal.unchecked_drops:
            raise typer.Exit(FAILED)
        raise typer.Exit(WAITING if goal.held_back else DONE)
    waiting = db.read(runs.page, actor, goal=goal_id, status=RunStatus.WAITING, limit=1000).items
    if finished and (queued := db.read(runs.page, actor, goal=goal_id, status=RunStatus.PENDING, limit=1).items):
        say(queued[0].reason or "")
    _how_to_go_on(db, actor, scope, f"remit goals resume {goal.id}", waiting)
    raise typer.Exit(WAITING if finished else INTERRUPTED)
