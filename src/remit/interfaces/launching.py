"""Starting and resuming work that this very process will carry, for the CLI and the Python API.

Each checks this process's keys inside the transaction, so that a missing one leaves nothing behind.
Each also keeps the work from other workers, which may not have those keys.
"""

from collections.abc import Collection, Sequence
from typing import Any

from remit.domain.specs import Budgeted, GoalSpec, RunSpec
from remit.domain.states import LIVE_GOAL, LIVE_RUN
from remit.domain.text import one_line
from remit.providers import catalog
from remit.services import access, following, goals, lifecycle, queue, runs, views
from remit.services.actors import Actor
from remit.services.lifecycle import Standing
from remit.services.queue import Scope
from remit.store.transaction import Tx


def goal_from(
    goal: str | dict[str, Any], *, verify: str | None, criteria: str | None, **options: Any
) -> dict[str, Any]:
    """A goal's keys, from words or a plan, with the options that were given laid over it."""
    plan = {"title": one_line(goal.strip(), 100), "description": goal} if isinstance(goal, str) else dict(goal)
    options |= {"verifier": {"kind": "command", "cmd": verify}} if verify is not None else {}
    options |= {"acceptance_criteria": criteria} if criteria is not None else {}
    return plan | {name: value for name, value in options.items() if value is not None}


def scope_of(run: views.RunSummary) -> Scope:
    return Scope(goal_ids={run.goal_id}) if run.goal_id else Scope(run_ids={run.id})


def take_on(tx: Tx, scope: Scope) -> None:
    following.keep(tx, scope)
    _require_keys(tx, following.models_of(tx, scope))


def _require_keys(tx: Tx, models: set[str]) -> None:
    for model in sorted(models):
        catalog.resolve(model, tx.settings).require_key()


def start_run(tx: Tx, actor: Actor, spec: RunSpec, python_tools: Collection[str] = ()) -> str:
    run_id: str = runs.start(tx, actor, spec, python_tools).id
    take_on(tx, Scope(run_ids={run_id}))
    return run_id


def start_leased(tx: Tx, actor: Actor, worker: str, specs: Sequence[RunSpec]) -> list[Standing]:
    """Runs that `worker` holds from the start, which saves it claiming them."""
    started = runs.start_all(tx, actor, specs, **queue.leased_to(tx, worker))
    _require_keys(tx, {run.model for run in started if run.harness == "builtin"})
    return [lifecycle.standing(tx, run) for run in started]


def start_goal(tx: Tx, actor: Actor, spec: GoalSpec, python_tools: Collection[str] = ()) -> views.Goal:
    goal = goals.create(tx, actor, spec, python_tools)
    take_on(tx, Scope(goal_ids={goal.id}))
    return goal


def resume_run(tx: Tx, actor: Actor, run_id: str, budget: Budgeted) -> views.RunSummary:
    """Work that a worker has finished in the meantime is simply reported."""
    run = runs.summary(tx, actor, run_id)
    if run.status in LIVE_RUN:
        run = runs.resume(tx, actor, run_id, budget)
        take_on(tx, scope_of(run))
    return run


def resume_goal(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted) -> int:
    goal = access.goal(tx, actor, ref)
    if goal.status in LIVE_GOAL:
        goals.resume(tx, actor, ref, budget)
        take_on(tx, Scope(goal_ids={goal.id}))
    return int(goal.id)
