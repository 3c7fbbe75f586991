"""Ending a goal whose work is done."""

import sqlalchemy as sa

from remit.domain.states import GoalStatus
from remit.services.queue.transitions import move_goal
from remit.services.workflow import applies, task_counts
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T = t.tasks.c


def complete(tx: Tx, goal: Row, summary: str | None, *, may_apply: bool = True) -> None:
    """For a goal whose root task is done. If its change is to be applied first, that run's end calls this again."""
    summary = summary or goal.summary
    if may_apply and applies.before_completing(tx, goal):
        tx.update(t.goals, goal.id, summary=summary)
        return
    query = sa.select(_T.id, _T.key, _T.parent_task_id, _T.is_group, _T.verified, _T.superseded).where(
        _T.goal_id == goal.id, _T.status == "done"
    )
    covered: dict[int | None, bool] = {}
    tasks = tx.all(query.order_by(_T.depth))
    for task in tasks:
        covered[task.id] = task.verified or covered.get(task.parent_task_id, False)
    groups = {task.id for task in tasks if task.is_group}
    tasks = [task for task in tasks if not task.superseded]  # one that was done again no longer counts
    # An agent's own subtasks are part of its attempt, so its task's verifier answers for them.
    verified = all(covered[task.id] for task in tasks if not task.is_group and task.parent_task_id in groups)
    # The checks on other tasks say nothing about one that was left out. Only the goal's own does.
    verified = verified and (covered[goal.root_task_id] or not task_counts.has_lost_work(tx, goal.id))
    summary = summary or tx.get(t.tasks, goal.root_task_id).result
    move_goal(tx, goal, GoalStatus.COMPLETED, summary=summary, verified=verified)
