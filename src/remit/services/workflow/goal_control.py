"""Pausing and stopping a locked goal, with all of its runs."""

from remit.domain.states import LIVE_TASK, GoalStatus, RunStatus, Wait
from remit.services.core import workspaces
from remit.services.queue.runs import PAUSED, live_runs
from remit.services.queue.transitions import move_goal
from remit.services.queue.waiting import park
from remit.services.workflow import applies, task_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def pause_locked(tx: Tx, goal: Row, reason: str) -> None:
    if goal.status == GoalStatus.PAUSED:
        return
    move_goal(tx, goal, GoalStatus.PAUSED, reason)
    for run in live_runs(tx, t.runs.c.goal_id == goal.id):
        would_go_on = run.status == RunStatus.PENDING or (run.status, run.waiting_for) == ("waiting", Wait.PROVIDER)
        if would_go_on and not applies.outlasts_a_pause(tx, run):
            park(tx, run, Wait.RESUME, PAUSED)
        elif run.status == RunStatus.RUNNING:
            tx.update(t.runs, run.id, attention=True)


def stop(tx: Tx, goal: Row, reason: str) -> None:
    """Cancel a locked goal with every task, run and approval below it."""
    applies.refuse_to_stop(workspaces.of_goal(tx, goal.id) if goal.workspace else None)
    root = tx.get(t.tasks, goal.root_task_id)
    if root.status in LIVE_TASK:
        task_end.stop(tx, goal, root, reason)
    task_end.cancel_runs(tx, reason, t.runs.c.goal_id == goal.id)
    move_goal(tx, goal, GoalStatus.CANCELLED, reason)
