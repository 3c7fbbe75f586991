"""Guarded changes of state. The caller has locked the row; each change posts its event."""

from typing import Any

import sqlalchemy as sa

from remit.domain import states
from remit.domain.states import GoalStatus, RunStatus, TaskStatus
from remit.services import channel, holds
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_TASK_STAMPS = {TaskStatus.CLAIMED: "claimed_at", TaskStatus.IN_PROGRESS: "started_at"}
_GOAL_ALERTS = (GoalStatus.COMPLETED, GoalStatus.CANCELLED, GoalStatus.STUCK)
_A = t.approvals.c
_WITHDRAW = t.approvals.update().where(_A.status == "pending").returning(_A.id)
_WITHDRAW_CALLS = _WITHDRAW.where(_A.run_id == sa.bindparam("run"), _A.step_id.is_not(None))
_WITHDRAW_VERDICT = _WITHDRAW.where(_A.task_id == sa.bindparam("task"), _A.kind == states.ApprovalKind.VERDICT.value)


def move_run(tx: Tx, run: Row, status: RunStatus, why: str = "its run stopped", **values: Any) -> Row:
    """Any move but the claim. It voids the lease and the run's token, and books calls that were in flight."""
    states.check_move(states.RUN, f"Run {run.id}", run.status, status)
    if run.status == RunStatus.RUNNING:
        holds.book_lost(tx, run, why)
    cleared = dict.fromkeys(
        ("worker", "lease_expires_at", "token_hash", "waiting_for", "waiting_on", "wake_at", "reason")
    )
    if status not in states.LIVE_RUN:
        cleared.update(finished_at=tx.now, deadline_at=None)
        # A request that a call is waiting on dies with the run. One made from outside a call stands.
        _withdraw(tx, _WITHDRAW_CALLS, run=run.id)
    tx.announce()
    return tx.update(t.runs, run.id, **cleared | values, status=status.value, fence=run.fence + 1)


def move_task(tx: Tx, goal: Row, task: Row, status: TaskStatus, detail: str = "", **values: Any) -> Row:
    states.check_move(states.TASK, f"Task {task.id}", task.status, status)
    name = "The goal" if task.parent_task_id is None else f"Task {task.key}"
    body = f"{name} is {status.replace('_', ' ')}{f': {detail}' if detail else '.'}"
    message_id = channel.event(tx, goal, f"task.{status}", body, task_id=task.id)
    if status in _TASK_STAMPS:
        values[_TASK_STAMPS[status]] = tx.now
    if status == TaskStatus.CLAIMED:
        values["claim_message_id"] = message_id
    if status not in states.LIVE_TASK:
        values.update(completed_at=tx.now, completion_message_id=message_id)
    if task.status == TaskStatus.AWAITING_VERIFICATION and task.verifier_config_json:
        _withdraw(tx, _WITHDRAW_VERDICT, task=task.id)
    return tx.update(t.tasks, task.id, status=status.value, **values)


def move_goal(tx: Tx, goal: Row, status: GoalStatus, reason: str | None = None, **values: Any) -> Row:
    states.check_move(states.GOAL, f"Goal {goal.id}", goal.status, status)
    body = f"Goal {goal.slug} is {status}{f': {reason}' if reason else '.'}"
    channel.event(tx, goal, f"goal.{status}", body)
    if status in _GOAL_ALERTS:
        channel.notify(tx, goal.owner_user_id, f"goal.{status}", body, goal_id=goal.id)
    if status not in states.LIVE_GOAL:
        values.update(completed_at=tx.now, deadline_at=None)
        withdraw_approvals(tx, t.approvals.c.goal_id == goal.id)
    return tx.update(t.goals, goal.id, status=status.value, reason=reason, updated_at=tx.now, **values)


def withdraw_approvals(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    """Cancel pending approvals, with the proposals, tasks and requests that hang on them."""
    _withdraw(tx, _WITHDRAW.where(*where))


def _withdraw(tx: Tx, statement: sa.Executable, **params: object) -> None:
    if ids := tx.column(statement, {"status": "cancelled", "decided_at": tx.now, **params}):
        close_proposals(tx, ids, "cancelled")


def close_proposals(tx: Tx, approval_ids: list[int], status: str, reason: str | None = None) -> None:
    proposals = t.agent_proposals.update().where(t.agent_proposals.c.approval_id.in_(approval_ids))
    tx.execute(proposals.values(status=status, rejection_reason=reason, decided_at=tx.now))
    requests = t.resource_requests.update().where(t.resource_requests.c.approval_id.in_(approval_ids))
    tx.execute(requests.values(status="rejected" if status == "rejected" else "revoked"))
    tasks = t.tasks.update().where(t.tasks.c.approval_id.in_(approval_ids), t.tasks.c.status == TaskStatus.PROPOSED)
    tx.execute(tasks.values(status=TaskStatus.CANCELLED.value, superseded=True, completed_at=tx.now))
