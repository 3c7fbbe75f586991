"""Operations on tasks."""

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.states import LIVE_GOAL, LIVE_TASK, ApprovalKind, GoalStatus, TaskStatus
from remit.services.core import access, messages, paging, views
from remit.services.core.actors import Actor
from remit.services.operations import retries, runs, task_views
from remit.services.queue.transitions import mark, withdraw_approvals
from remit.services.workflow import dispatch, task_counts, task_end, task_graph, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _A = t.tasks.c, t.approvals.c


def get(tx: Tx, actor: Actor, ref: int | str) -> views.TaskDetail:
    return view(tx, access.task(tx, actor, ref)[1].id)


def view(tx: Tx, task_id: int) -> views.TaskDetail:
    """For a caller that has already checked access."""
    tx.settle()
    row = tx.execute(task_views.select().where(_T.id == task_id)).one()
    return views.TaskDetail.of(
        row,
        **task_views.derive(tx, [row])[0],
        ancestry=row.ancestry_json,
        subtree=task_graph.rollup(tx, row.id),
        verdicts=task_views.verdicts(tx, row.id),
        runs=runs.of_task(tx, row.id),
    )


def page(
    tx: Tx,
    actor: Actor,
    goal: int | str | None = None,
    status: TaskStatus | None = None,
    cursor: str | None = None,
    limit: int = paging.DEFAULT_LIMIT,
) -> views.Page[views.Task]:
    if goal is None:
        mine = access.visible(tx, actor, t.goals.c.owner_user_id, t.goals.c.id)
        among: sa.ColumnElement[bool] = sa.exists().where(t.goals.c.id == _T.goal_id, mine)
    else:
        among = _T.goal_id == access.goal(tx, actor, goal).id
    query = task_views.select().where(among, *task_counts.PLANNED, *paging.matching(t.tasks, status=status))
    rows, after = paging.fetch(tx, query, _T.id, cursor, limit)
    return views.Page(items=task_views.build(tx, rows), next=after)


def cancel(tx: Tx, actor: Actor, ref: int | str) -> views.TaskDetail:
    goal, task = access.task(tx, actor, ref, "own", lock=True)
    if task.parent_task_id is None or task.status == TaskStatus.PROPOSED:
        remedy = "Cancel the goal" if task.parent_task_id is None else "Reject its plan"
        raise Conflict(f"Task {task.id} can't be cancelled alone. {remedy} instead.", code="wrong_state")
    if goal.status == GoalStatus.STUCK:
        goal = dispatch.reopen(tx, goal)
    if task.status not in (*LIVE_TASK, TaskStatus.DONE) and not task.superseded and goal.status in LIVE_GOAL:
        task_end.drop(tx, goal, task, "person")  # it stays as it ended, and the goal goes on without it
    else:
        task_end.cancel(tx, goal, task, "Cancelled by its owner.")
    return view(tx, task.id)


def recheck(tx: Tx, actor: Actor, ref: int | str) -> views.TaskDetail:
    """Run a check again that gave no verdict, in place of asking a person for one. It costs no attempt."""
    goal, task = access.task(tx, actor, ref, "own", lock=True)
    question = (_A.task_id == task.id, _A.kind == ApprovalKind.VERDICT.value)
    if not tx.exists(*question, _A.status == "pending"):
        raise Conflict(f"Task {task.id} has no broken check to run again. {_instead(goal, task)}", code="wrong_state")
    withdraw_approvals(tx, *question)
    messages.event(tx, goal, "task.recheck", f"Task {task.key} is checked again.", task_id=task.id, sender=actor)
    verification.start(tx, goal, task)
    mark(tx, goal.id)
    return view(tx, task.id)


def _instead(goal: Row, task: Row) -> str:
    if task.status == TaskStatus.AWAITING_VERIFICATION:
        return "Its check hasn't ended yet."
    if task.status == TaskStatus.FAILED and not task.superseded:
        return f"It failed. Try it again with `remit tasks retry {task.id}`."
    if task.id == goal.root_task_id and goal.status == GoalStatus.STUCK:
        return f"To have the goal checked again, use `remit goals resume {goal.id}`."
    return f"It is {task.status.replace('_', ' ')}."


def retry(tx: Tx, actor: Actor, ref: int | str) -> views.TaskDetail:
    """Returns the successor."""
    return view(tx, retries.of_tasks(tx, actor, [ref])[0])
