"""Starting and resuming work that this very process will execute, for the CLI and the Python API.

Each checks this process's keys inside the transaction, so that a missing one leaves nothing behind.
Each also keeps the work from other workers, which may not have those keys.
"""

import shlex
from collections.abc import Sequence
from typing import Any

from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.money import Caps
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import AgentSpec, Budgeted, FollowUp, GoalSpec, RunSpec, more_tools
from remit.domain.states import LIVE_GOAL, LIVE_RUN, GoalStatus
from remit.domain.text import one_line
from remit.providers import catalog
from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.services.execution import leased_runs
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.execution.program_runs import EXEC
from remit.services.money import limits
from remit.services.operations import forks, goals, runs
from remit.services.queue import reservations
from remit.services.queue.runs import add_run, leased_to
from remit.services.team import authority
from remit.store.transaction import Tx

_MOVING = (GoalStatus.DRAFT, GoalStatus.ACTIVE)


def start_fork(tx: Tx, actor: Actor, run_id: str, spec: forks.ForkSpec) -> str:
    """Resuming checks this process's keys, so a missing one leaves nothing behind."""
    return resume_run(tx, actor, forks.create(tx, actor, run_id, spec).id, Budgeted()).id


def continue_run(tx: Tx, actor: Actor, run_id: str, spec: FollowUp) -> str:
    return resume_run(tx, actor, forks.continue_run(tx, actor, run_id, spec).id, Budgeted()).id


def continue_goal(tx: Tx, actor: Actor, ref: int | str, spec: FollowUp) -> int:
    goal_id = goals.continue_goal(tx, actor, ref, spec).id
    take_on(tx, Scope(goal_ids={goal_id}))
    return goal_id


def is_unattended(tx: Tx, actor: Actor, approval: views.Approval) -> bool:
    """Whether the work that asked is the actor's own, could go on, and has no foreground process."""
    if approval.goal_id:
        goal = access.goal(tx, actor, approval.goal_id)
        scope, is_open = Scope(goal_ids={goal.id}), goal.owner_user_id == actor.user_id and goal.status in _MOVING
    else:
        run = access.run(tx, actor, str(approval.run_id))
        scope, is_open = Scope(run_ids={run.id}), run.status in LIVE_RUN
    return is_open and not reservations.is_followed(tx, scope)


def goal_from(
    goal: str | dict[str, Any], *, verify: str | None, criteria: str | None, **options: Any
) -> dict[str, Any]:
    """A goal's keys, from words or a plan, with the options that were given laid over it."""
    plan = {"title": one_line(goal.strip(), 100), "description": goal} if isinstance(goal, str) else dict(goal)
    options |= {"verifier": {"kind": "command", "cmd": verify}} if verify is not None else {}
    options |= {"acceptance_criteria": criteria} if criteria is not None else {}
    if options.get("tools") and plan.get("tools") is not None:
        options["tools"] = more_tools(plan["tools"], options["tools"])
    return plan | {name: value for name, value in options.items() if value is not None}


def scope_of(run: views.RunSummary) -> Scope:
    return Scope(goal_ids={run.goal_id}) if run.goal_id else Scope(run_ids={run.id})


def take_on(tx: Tx, scope: Scope) -> None:
    reservations.reserve(tx, scope)
    _require_keys(tx, reservations.models_of(tx, scope))


def _require_keys(tx: Tx, models: set[str]) -> None:
    for model in sorted(models):
        catalog.resolve(model, tx.settings).require_key()


def start_run(tx: Tx, actor: Actor, spec: RunSpec, python_tools: PythonTools = NO_PYTHON_TOOLS) -> str:
    run_id: str = runs.start(tx, actor, spec, python_tools).id
    take_on(tx, Scope(run_ids={run_id}))
    return run_id


def start_leased(tx: Tx, actor: Actor, worker: str, starts: Sequence[runs.Start]) -> list[RunSnapshot]:
    """Runs that `worker` holds from the start, which saves it claiming them."""
    started = runs.start_all(tx, actor, starts, **leased_to(tx, worker))
    own = (run for run in started if run.harness == "builtin")
    _require_keys(tx, {model for run in own for model in (run.model, *run.config.get("fallback_models", ()))})
    if in_line := {run.id for run in started if run.waiting_for}:
        reservations.reserve(tx, Scope(run_ids=in_line))
    return [leased_runs.snapshot(tx, run) for run in started]


def start_goal(tx: Tx, actor: Actor, spec: GoalSpec, python_tools: PythonTools = NO_PYTHON_TOOLS) -> views.Goal:
    goal = goals.create(tx, actor, spec, python_tools)
    take_on(tx, Scope(goal_ids={goal.id}))
    return goal


def resume_run(tx: Tx, actor: Actor, run_id: str, budget: Budgeted) -> views.RunSummary:
    """Work that a worker has finished in the meantime is simply reported."""
    run = runs.summary(tx, actor, run_id)
    if run.status in LIVE_RUN:
        run = runs.resume(tx, actor, run.id, budget)
        take_on(tx, scope_of(run))
    return run


def resume_goal(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted) -> int:
    goal = access.goal(tx, actor, ref)
    if goal.status in LIVE_GOAL:
        goals.resume(tx, actor, ref, budget)
        take_on(tx, Scope(goal_ids={goal.id}))
    return int(goal.id)


def start_program(tx: Tx, actor: Actor, command: Sequence[str], spec: RunSpec, worker: str) -> RunSnapshot:
    """A run for the owner's own program, already leased to the process that will start it."""
    actor.require_admin("run a program outside the sandbox")
    caps, run_id = Caps.or_default(spec.budget, spec.budget_tokens), new_id()
    if spec.model:
        model = catalog.resolve(spec.model, tx.settings)
        model.require_price(caps)
        model.require_key()
    limits.create(tx, actor.user_id, f"run:{run_id}", caps)
    run = add_run(
        tx,
        actor.user_id,
        AgentSpec.model_construct(name=EXEC, model=spec.model),
        Grant(),
        shlex.join(command),
        limit_keys=[f"run:{run_id}"],
        id=run_id,
        harness=EXEC,
        max_steps=spec.max_steps,
        workdir=authority.choose_workdir(tx, actor, spec.workdir, run_id),
        **leased_to(tx, worker),
    )
    return leased_runs.snapshot(tx, run)
