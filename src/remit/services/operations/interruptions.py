"""Stopping the work that a program no longer waits for, so that it can be resumed."""

from remit.domain.states import GoalStatus, RunStatus, Wait
from remit.services.core.leases import Scope
from remit.services.queue.runs import live_runs
from remit.services.queue.transitions import INTERRUPTED
from remit.services.queue.waiting import park
from remit.services.workflow import goal_control
from remit.store import tables as t
from remit.store.transaction import Tx


def pause(tx: Tx, scope: Scope) -> None:
    """Calls in flight finish and are kept. Nothing new starts, on any worker, until a person resumes it."""
    for goal in tx.lock_all(t.goals, scope.goal_ids):
        if goal.status in (GoalStatus.DRAFT, GoalStatus.ACTIVE):
            goal_control.pause_locked(tx, goal, INTERRUPTED)
    runs = live_runs(tx, t.runs.c.id.in_(scope.run_ids)) if scope.run_ids else []
    tx.update_many(t.runs, [{"_id": run.id, "paused": True, "attention": True} for run in runs])
    for run in runs:
        if run.status == RunStatus.PENDING:
            park(tx, run, Wait.RESUME, INTERRUPTED)
