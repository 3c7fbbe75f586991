"""Guarded changes of state. The caller has locked the row; each change posts its event."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain import python_tools, states
from remit.domain.states import GoalStatus, RunStatus, TaskStatus, Wait
from remit.services.core import messages
from remit.services.money import holds
from remit.services.queue import threads
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx, Values

_GOAL_ALERTS = (GoalStatus.COMPLETED, GoalStatus.CANCELLED, GoalStatus.STUCK)
_A = t.approvals.c
_WITHDRAW = t.approvals.update().where(_A.status == "pending").returning(_A.id)
_WITHDRAW_CALLS = _WITHDRAW.where(among(_A.run_id, "runs"), _A.step_id.is_not(None))
_WITHDRAW_VERDICTS = _WITHDRAW.where(among(_A.task_id, "tasks"), _A.kind == states.ApprovalKind.VERDICT.value)
_VOIDED = ("worker", "lease_expires_at", "token_hash", "waiting_for", "waiting_on", "wake_at", "reason", "folder_turn")
INTERRUPTED = "The program that waited for it was cancelled or timed out. Resume it to go on."
_STOPPED = "its run stopped"
_STARTING = (TaskStatus.CLAIMED, TaskStatus.IN_PROGRESS)  # these free nothing, so they need no dispatch
_on_change: list[Callable[[Tx, int], None]] = []


def on_goal_change(action: Callable[[Tx, int], None]) -> None:
    """How `workflow.dispatch`, a layer above, hears of marked goals."""
    _on_change.append(action)


def mark(tx: Tx, goal_id: int) -> None:
    """Have a locked goal dispatched once before the commit. Every move that can free work does this."""
    for action in _on_change:
        tx.defer(action, goal_id)


class Move(NamedTuple):
    """A run or task, further columns to set on it, and what a task's event adds. Many take as few statements as one."""

    row: Row
    values: Values = {}
    detail: str = ""


def move_run(tx: Tx, run: Row, status: RunStatus, why: str = _STOPPED, **values: Any) -> Row:
    return move_runs(tx, status, [Move(run, values)], why)[0]


def move_runs(tx: Tx, status: RunStatus, moves: Sequence[Move], why: str = _STOPPED) -> list[Row]:
    """Any move but the claim. It voids the lease and the run's token, and books calls that were in flight."""
    runs = [move.row for move in moves]
    if not runs:
        return []
    for run in runs:
        states.check_move(states.RUN, f"Run {run.id}", run.status, status)
    holds.book_lost(tx, [run.id for run in runs if run.status == RunStatus.RUNNING], why)
    shared: dict[str, Any] = {**dict.fromkeys(_VOIDED), "status": status.value}
    if status not in states.LIVE_RUN:
        shared.update(finished_at=tx.now, deadline_at=None)
        # A request that a call is waiting on dies with the run. One made from outside a call stands.
        _withdraw(tx, _WITHDRAW_CALLS, runs=[run.id for run in runs])
    for goal_id in {run.goal_id for run in runs if run.goal_id and (run.folder_turn or status not in states.LIVE_RUN)}:
        mark(tx, goal_id)
    if status == RunStatus.PENDING:
        moves = [Move(run, {"reason": python_tools.describe(run.needs), **more}) for run, more, _ in moves]
    tx.announce()
    moved = tx.update_all(t.runs, [{"_id": run.id, "fence": run.fence + 1, **shared, **more} for run, more, _ in moves])
    for run in runs:
        if run.thread and run.waiting_for != Wait.THREAD and (run.paused or status not in states.LIVE_RUN):
            pass_turn(tx, run)
    return moved


def pass_turn(tx: Tx, run: Row) -> None:
    """Start the first message of a run's thread, if all before it have ended.

    One whose caller has gone away gives way to a later one. Nobody may ever resume it, and the thread would be stuck.
    """
    match threads.front(tx, run):
        case [first, _] if first.paused and first.status != RunStatus.RUNNING:
            reason = "It was interrupted, and its thread went on with a later message."
            move_run(tx, first, RunStatus.CANCELLED, reason=reason)
            pass_turn(tx, run)
        case [first] if first.paused and first.waiting_for == Wait.THREAD:
            tx.update(t.runs, first.id, waiting_for=Wait.RESUME.value, reason=INTERRUPTED)
        case [first, *_] if first.waiting_for == Wait.THREAD:
            move_run(tx, first, RunStatus.PENDING)


def move_task(tx: Tx, goal: Row, task: Row, status: TaskStatus, detail: str = "", **values: Any) -> Row:
    return move_tasks(tx, goal, status, [Move(task, values, detail)])[0]


def move_tasks(tx: Tx, goal: Row, status: TaskStatus, moves: Sequence[Move]) -> list[Row]:
    if not moves:
        return []
    for task, *_ in moves:
        states.check_move(states.TASK, f"Task {task.id}", task.status, status)
    if status not in _STARTING:
        mark(tx, goal.id)
    posted = messages.events(tx, goal, f"task.{status}", [(move.row.id, _news(move, status)) for move in moves])
    awaiting = (row for row, *_ in moves if row.status == TaskStatus.AWAITING_VERIFICATION)
    if judged := [row.id for row in awaiting if row.verifier_config_json or row.is_group]:
        _withdraw(tx, _WITHDRAW_VERDICTS, tasks=judged)
    rows = [
        {"_id": move.row.id, "status": status.value, **move.values, **_stamps(tx, status, message_id)}
        for move, message_id in zip(moves, posted, strict=True)
    ]
    return tx.update_all(t.tasks, rows)


def _news(move: Move, status: TaskStatus) -> str:
    name = "The goal" if move.row.parent_task_id is None else f"Task {move.row.key}"
    return f"{name} is {status.replace('_', ' ')}{f': {move.detail}' if move.detail else '.'}"


def _stamps(tx: Tx, status: TaskStatus, message_id: int) -> Values:
    if status == TaskStatus.CLAIMED:
        return {"claimed_at": tx.now, "claim_message_id": message_id}
    if status == TaskStatus.IN_PROGRESS:
        return {"started_at": tx.now}
    return {} if status in states.LIVE_TASK else {"completed_at": tx.now, "completion_message_id": message_id}


def begin_tasks(tx: Tx, goal: Row, task_ids: Collection[int]) -> dict[int, Row]:
    """The tasks by id. Those that were only claimed are now in progress."""
    tasks = tx.lock_all(t.tasks, task_ids)
    begun = move_tasks(
        tx, goal, TaskStatus.IN_PROGRESS, [Move(task) for task in tasks if task.status == TaskStatus.CLAIMED]
    )
    return {task.id: task for task in (*tasks, *begun)}


def move_goal(tx: Tx, goal: Row, status: GoalStatus, reason: str | None = None, **values: Any) -> Row:
    states.check_move(states.GOAL, f"Goal {goal.id}", goal.status, status)
    body = f"Goal {goal.slug} is {status}{f': {reason}' if reason else '.'}"
    messages.event(tx, goal, f"goal.{status}", body)
    if status == GoalStatus.ACTIVE:
        mark(tx, goal.id)
    if status in _GOAL_ALERTS:
        messages.notify(tx, goal.owner_user_id, f"goal.{status}", body, goal_id=goal.id)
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
