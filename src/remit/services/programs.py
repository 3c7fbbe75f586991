"""Runs that are somebody else's program, which Remit sees only through the gateway."""

import shlex
from collections.abc import Sequence

from remit.domain.grants import Grant
from remit.domain.ids import new_id
from remit.domain.ledger import Ask, Refusal
from remit.domain.money import Caps
from remit.domain.specs import AgentSpec, RunSpec
from remit.domain.states import GoalStatus
from remit.providers import catalog
from remit.services import access, authority, budgets, lifecycle, limits, queue, tokens
from remit.services.actors import Actor, Lease
from remit.services.lifecycle import Standing
from remit.store import tables as t
from remit.store.transaction import Tx

EXEC = "exec"  # the harness of `remit exec`. No worker takes such a run, so it never runs twice.


def start(tx: Tx, actor: Actor, command: Sequence[str], spec: RunSpec, worker: str) -> Standing:
    """A run for the owner's own program, already leased to the process that will start it."""
    actor.require_admin("run a program outside the sandbox")
    caps, run_id = Caps.or_default(spec.budget, spec.budget_tokens), new_id()
    if spec.model:
        model = catalog.resolve(spec.model, tx.settings)
        model.require_price(caps)
        model.require_key()
    limits.create(tx, actor.user_id, f"run:{run_id}", caps)
    run = queue.add(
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
        **queue.leased_to(tx, worker),
    )
    return lifecycle.standing(tx, run)


def standing_for(tx: Tx, token: str, known_steps: int) -> Standing:
    return lifecycle.standing(tx, tokens.find(tx, token), known_steps)


def check_in(tx: Tx, lease: Lease) -> Standing | str:
    """Take in what changed, or say why the program must stop. Unlike the loop's, this never gives up the lease."""
    run = access.leased(tx, lease)
    if run.goal_id and tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED:
        return queue.PAUSED
    if tx.get(t.users, run.user_id).disabled_at:
        return "Its owner is disabled."
    return lifecycle.standing(tx, tx.update(t.runs, run.id, attention=False), run.step_count)


def turn_away(tx: Tx, lease: Lease, refusal: Refusal, ask: Ask, *, tell: bool) -> str:
    """Say why a call doesn't fit. The run goes on, since its other calls may be in flight and a smaller one may fit."""
    run, reason = access.leased(tx, lease), budgets.explain(tx, refusal, ask)
    if tell and refusal.why != "unpriced":
        budgets.tell(tx, run, "budget.exhausted", reason)
    return reason
