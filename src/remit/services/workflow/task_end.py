"""How a task ends: done, tried again, failed or cancelled. The caller has locked the goal."""

from collections.abc import Sequence
from typing import Literal

import sqlalchemy as sa

from remit.domain.states import LIVE_TASK, RunStatus, TaskStatus, Wait
from remit.domain.text import clip
from remit.services.money import limits
from remit.services.queue.runs import live_runs
from remit.services.queue.transitions import Move, mark, move_runs, move_task, move_tasks, withdraw_approvals
from remit.services.queue.waiting import answer_call, wake_all
from remit.services.team import reputation
from remit.services.workflow import coordinator, prompts, task_graph
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_REASON_CHARS = 8000


def done(tx: Tx, goal: Row, tasks: Sequence[Row], *, verified: bool) -> None:
    values, detail = {"verified": verified, "failure_reason": None}, "verified" if verified else "unverified"
    # A goal without a verifier of its own may yet be verified, task by task.
    moves = [Move(task, values, detail if verified or task.parent_task_id else "") for task in tasks]
    tasks = move_tasks(tx, goal, TaskStatus.DONE, moves)
    task_graph.unblock_dependants(tx, [task.id for task in tasks])
    for task in tasks if verified else ():
        reputation.record(tx, goal, task)
    _ended(tx, goal, tasks)
    for task in tasks:
        if task.parent_task_id:
            _report_to_delegator(tx, goal, task)
        elif goal.coordinator_agent_id:
            coordinator.wake(tx, goal, "All the work is done. Sum up the outcome for the owner; propose nothing more.")


def attempt_failed(tx: Tx, goal: Row, task: Row, reason: str, *, counts: bool = True) -> None:
    """Put the task back in line with the reason, or fail it if that was its last attempt."""
    reason, failures = clip(reason, _REASON_CHARS), task.failures + counts
    is_root = task.parent_task_id is None
    # A group has no work of its own to redo, unless it names an agent to put things right.
    can_redo = not task.is_group or task.required_agent_id is not None
    if not is_root and (failures >= task.max_attempts or not can_redo):
        fail(tx, goal, task, reason)
        return
    if not task.is_group:
        _cancel_below(tx, goal, task, "The attempt that asked for it ended.")
    if not is_root:
        repeat_steering(tx, task.id, task.id)
    values = {"failures": failures, "failure_reason": reason, "assignee_agent_id": None}
    move_task(tx, goal, task, TaskStatus.APPROVED, f"attempt {task.attempts} was not accepted. {reason}", **values)
    if is_root and goal.coordinator_agent_id and failures < task.max_attempts:
        advice = "Propose tasks that fix it. To have a finished task done again, propose it with the same key."
        coordinator.wake(tx, goal, f"The goal's verifier rejected the work: {reason}\n{advice}")


def steered(tx: Tx, task_ids: Sequence[int]) -> list[int]:
    """Those of the tasks that a person has written to."""
    to = t.messages.c.recipient
    said = sa.select(to).distinct().where(among(to, "to"), t.messages.c.sender_user_id.is_not(None))
    return [int(each.removeprefix("task:")) for each in tx.column(said, {"to": [f"task:{n}" for n in task_ids]})]


def repeat_steering(tx: Tx, task_id: int, next_task_id: int) -> None:
    """What a person wrote to one attempt holds for the next, so it becomes unread again."""
    said = (t.messages.c.recipient == f"task:{task_id}", t.messages.c.sender_user_id.is_not(None))
    tx.execute(t.messages.update().where(*said).values(recipient=f"task:{next_task_id}", delivered_at=None))


def fail(tx: Tx, goal: Row, task: Row, reason: str) -> None:
    _cancel_below(tx, goal, task, f"Its parent, {task.key}, failed.")
    task = move_task(tx, goal, task, TaskStatus.FAILED, reason, failure_reason=clip(reason, _REASON_CHARS))
    reputation.record(tx, goal, task)
    _ended(tx, goal, [task])
    _report_failure(tx, goal, task)


def cancel(tx: Tx, goal: Row, task: Row, reason: str) -> None:
    """A person's cancel. If no other task needs this one, the goal goes on without it."""
    task, *below = stop(tx, goal, task, reason)
    for each in below:
        if _is_needed(tx, each):  # by a task outside the cancelled group
            _report_failure(tx, goal, tx.update(t.tasks, each.id, superseded=False))
    if _is_needed(tx, task):
        _report_failure(tx, goal, task)
    else:
        drop(tx, goal, task, "person")
        _report_to_delegator(tx, goal, task)


def _is_needed(tx: Tx, task: Row) -> bool:
    return any(
        each.id != task.parent_task_id and each.status in LIVE_TASK for each in task_graph.dependants(tx, task.id)
    )


def stop(tx: Tx, goal: Row, task: Row, reason: str) -> list[Row]:
    """Cancel a task, everything below it, and all their runs. Returns the cancelled tasks, that one first."""
    tx.lock(t.tasks, [task.id])
    below = _cancel_below(tx, goal, task, reason)
    task = move_task(tx, goal, task, TaskStatus.CANCELLED, reason, failure_reason=reason)
    _ended(tx, goal, [task])
    return [task, *below]


def _cancel_below(tx: Tx, goal: Row, task: Row, reason: str) -> list[Row]:
    """Cancel the task's own runs too, but not the task."""
    below = task_graph.subtree(task.id)
    query = sa.select(t.tasks).where(t.tasks.c.id.in_(below), t.tasks.c.id != task.id, t.tasks.c.status.in_(LIVE_TASK))
    tasks = tx.all(query.order_by(t.tasks.c.id).with_for_update(key_share=True, of=t.tasks))
    cancel_runs(tx, reason, t.runs.c.task_id.in_(below))
    withdraw_approvals(
        tx, t.approvals.c.task_id.in_([task.id, *(each.id for each in tasks)]), t.approvals.c.kind != "plan"
    )
    cancelled = {"failure_reason": reason, "superseded": True}
    # Withdrawing an approval cancels its proposed tasks, so each is read again.
    fresh = tx.lock_all(t.tasks, [each.id for each in tasks])
    live = [each for each in fresh if each.status in LIVE_TASK]
    ended = move_tasks(tx, goal, TaskStatus.CANCELLED, [Move(each, cancelled, reason) for each in live])
    _ended(tx, goal, ended)
    return ended


def cancel_runs(tx: Tx, reason: str, *where: sa.ColumnElement[bool]) -> None:
    moves = [Move(run, {"reason": reason}) for run in live_runs(tx, *where)]
    move_runs(tx, RunStatus.CANCELLED, moves, "it was cancelled")


def drop(tx: Tx, goal: Row, task: Row, by: Literal["person", "agent"]) -> None:
    """Give up on a failed or cancelled task, and on whatever can't run without it."""
    mark(tx, goal.id)
    dropping = [task]
    while dropping:
        task = dropping.pop()
        waiting = task_graph.dependants(tx, task.id)
        task_graph.forget(tx, task.id)
        tx.update(t.tasks, task.id, superseded=True, dropped_by=by)
        for each in waiting:
            each = tx.get(t.tasks, each.id)
            if each.status not in LIVE_TASK or each.parent_task_id is None:
                continue
            has_children = tx.exists(t.tasks.c.parent_task_id == each.id, ~t.tasks.c.superseded)
            if each.id != task.parent_task_id or not has_children:
                dropping += stop(tx, goal, each, f"It needed {task.key}, which is {task.status}.")


def _ended(tx: Tx, goal: Row, tasks: list[Row]) -> None:
    if limits.release(tx, tasks):
        # What came back may be what another task was waiting for.
        wake_all(tx, t.runs.c.goal_id == goal.id, t.runs.c.waiting_for == Wait.BUDGET.value)


def _report_failure(tx: Tx, goal: Row, task: Row) -> None:
    """Tell whoever planned the task, once."""
    if not tx.get(t.tasks, task.parent_task_id).is_group:
        drop(tx, goal, task, "agent")
        _report_to_delegator(tx, goal, task)
    elif goal.coordinator_agent_id:
        coordinator.wake(tx, goal, f"Task {task.key} is {task.status}. Propose what is still needed, or say why not.")


def _report_to_delegator(tx: Tx, goal: Row, task: Row) -> None:
    """Answer the parent's `create_subtasks` call once the last of them has ended."""
    if task.parent_task_id == goal.root_task_id:
        return
    siblings = t.tasks.c.parent_task_id == task.parent_task_id
    for run in live_runs(tx, t.runs.c.task_id == task.parent_task_id, t.runs.c.waiting_for == Wait.TASKS.value):
        if not tx.exists(siblings, t.tasks.c.status.in_(LIVE_TASK)):
            asked = siblings & (t.tasks.c.origin_message_id == task.origin_message_id)
            answer_call(tx, run, prompts.results(tx.all(sa.select(t.tasks).where(asked).order_by(t.tasks.c.id))))
