"""Operations on tasks."""

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.money import Caps
from remit.domain.states import LIVE_GOAL, LIVE_TASK, ApprovalKind, GoalStatus, TaskStatus
from remit.services.core import access, messages, paging, protected_files, views
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import runs, task_views
from remit.services.queue.transitions import mark, withdraw_approvals
from remit.services.workflow import dispatch, task_counts, task_end, task_graph, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _A = t.tasks.c, t.approvals.c
_COPIED = (
    *("goal_id", "parent_task_id", "key", "ancestry_json", "depth", "title", "description", "acceptance_criteria"),
    *("required_agent_id", "is_group", "max_attempts", "billing_code", "budget_tokens", "budget_micros"),
    *("limit_keys", "heartbeat_config_json", "verifier_config_json", "failure_reason"),
)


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
    """A final state is final, so this makes a linked successor, and whatever waited for the task waits for that."""
    goal, task = access.task(tx, actor, ref, "own", lock=True)
    if task.status != TaskStatus.FAILED and (task.status != TaskStatus.CANCELLED or task.is_group):
        raise Conflict(f"Task {task.id} is {task.status}. Only a failed task can be retried.", code="wrong_state")
    if task.superseded or tx.get(t.tasks, task.parent_task_id).status not in LIVE_TASK:
        raise Conflict(f"Task {task.id} was already retried or given up. See its goal.", code="wrong_state")
    if changed := protected_files.tampering_outside(tx, goal.workdir, task.verifier_config_json):
        raise Conflict(f"{changed} No attempt could pass. Restore them, or start a new goal.", code="wrong_state")
    body = f"Task {task.key} is approved again, as a retry of task {task.id}."
    successor = tx.insert(
        t.tasks,
        **{name: getattr(task, name) for name in _COPIED},
        status=TaskStatus.APPROVED.value,
        approved_at=tx.now,
        created_by_user_id=actor.user_id,
        retry_of_task_id=task.id,
        origin_message_id=messages.event(tx, goal, "task.approved", body, task_id=task.id, sender=actor),
    )
    if task.limit_keys[0] == f"task:{task.id}":
        keys = [f"task:{successor.id}", *task.limit_keys[1:]]
        limits.earmark(tx, goal.owner_user_id, [(keys, Caps(task.budget_micros, task.budget_tokens))])
        tx.update(t.tasks, successor.id, limit_keys=keys)
    before = task_graph.waited_for(tx, [task.id])[task.id]
    done = {each.id for each in before if each.status == TaskStatus.DONE}
    task_graph.connect(tx, [(successor.id, each.id) for each in before], done)
    if task.is_group:
        tx.execute(t.tasks.update().where(_T.parent_task_id == task.id).values(parent_task_id=successor.id))
    task_graph.repoint(tx, task, successor.id)
    task_end.repeat_steering(tx, task.id, successor.id)
    if goal.status == GoalStatus.STUCK:
        dispatch.reopen(tx, goal)
    return view(tx, successor.id)
