"""Runs that are somebody else's program, which Remit sees only through the gateway."""

from remit.domain.ledger import Ask, Refusal
from remit.domain.states import GoalStatus
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.execution import leased_runs, out_of_budget
from remit.services.execution.leased_runs import RunSnapshot
from remit.services.queue import run_tokens
from remit.services.queue.runs import PAUSED
from remit.services.queue.transitions import INTERRUPTED
from remit.store import tables as t
from remit.store.transaction import Tx

EXEC = "exec"  # the harness of `remit exec`. No worker takes such a run, so it never runs twice.


def snapshot_for(tx: Tx, token: str, known_steps: int) -> RunSnapshot:
    return leased_runs.snapshot(tx, run_tokens.find(tx, token), known_steps)


def check_in(tx: Tx, lease: Lease) -> RunSnapshot | str:
    """Take in what changed, or say why the program must stop. Unlike the loop's, this never gives up the lease."""
    run = leased(tx, lease)
    if run.paused:
        return INTERRUPTED
    if run.goal_id and tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED:
        return PAUSED
    if tx.get(t.users, run.user_id).disabled_at:
        return "Its owner is disabled."
    return leased_runs.snapshot(tx, tx.update(t.runs, run.id, attention=False), run.step_count)


def refuse_call(tx: Tx, lease: Lease, refusal: Refusal, ask: Ask, *, tell: bool) -> str:
    """Say why a call doesn't fit. The run goes on, since its other calls may be in flight and a smaller one may fit."""
    run, reason = leased(tx, lease), out_of_budget.explain(tx, refusal, ask)
    if tell and refusal.why != "unpriced":
        out_of_budget.tell(tx, run, "budget.exhausted", reason)
    return reason
