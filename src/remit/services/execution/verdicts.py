"""What a worker asks of the database while it checks or merges results. Every write proves its lease first."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.states import RunStatus
from remit.services.core import workspaces
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.core.workspaces import Advance
from remit.services.queue.transitions import move_run
from remit.services.workflow import merging, run_end, siblings, task_end, verification
from remit.store import tables as t
from remit.store.transaction import Row, Tx

is_held = siblings.is_held


def tasks_of(tx: Tx, lease: Lease) -> Sequence[Row]:
    """Those that a check or a merge is about."""
    ids = [task_id for task_id, _ in tx.get(t.runs, lease.run_id).config["tasks"]]
    return tx.all(sa.select(t.tasks).where(t.tasks.c.id.in_(ids)).order_by(t.tasks.c.id))


def note_checked(tx: Tx, lease: Lease, tree: str) -> None:
    """The final check leaves out a command that has passed on the very same files."""
    tx.update_many(
        t.tasks, [{"_id": task_id, "checked_tree": tree} for task_id, _ in leased(tx, lease).config["tasks"]]
    )


def give(tx: Tx, lease: Lease, passed: bool, reason: str, editable: Mapping[str, Any] | None = None) -> None:
    """`editable` are the check's own files that the work changed, with its owner's leave."""
    run = leased(tx, lease)
    workspaces.accept_files(tx, run.goal_id, editable or {})
    run_end.give_verdict(tx, run, passed, reason)


def ask_person(tx: Tx, lease: Lease, reason: str, shown: Mapping[str, Any]) -> None:
    """End a check that passes only with its own files changed."""
    run = move_run(tx, leased(tx, lease), RunStatus.SUCCEEDED, final_answer=f"Undecided: {reason}")
    goal, task = tx.get(t.goals, run.goal_id), tx.get(t.tasks, run.task_id)
    verification.escalate(tx, goal, task, "command", reason, shown, run_id=run.id)


def conflicted(tx: Tx, lease: Lease, task_id: int, conflicts: Mapping[str, str]) -> None:
    """End the run, and hand one task back. Those that were to be merged with it wait for its next result."""
    names = ", ".join(list(conflicts)[:10])
    run = move_run(tx, leased(tx, lease), RunStatus.SUCCEEDED, final_answer=f"Not merged: it conflicts in {names}.")
    if tasks := siblings.on_roll(tx, run.config["tasks"]):
        task = next(each for each in tasks if each.id == task_id)
        merging.conflicted(
            tx, tx.get(t.goals, run.goal_id), task, conflicts, [each for each in tasks if each.id < task_id]
        )


def merged(tx: Tx, lease: Lease, target: Advance, steps: Sequence[Advance]) -> bool:
    """Move the target on and finish the tasks, each with its step of the way. False if another merge came first."""
    run = leased(tx, lease)
    tasks = siblings.on_roll(tx, run.config["tasks"])
    if tasks and not workspaces.advance(tx, workspaces.key_of(run), [target]):
        return False
    answer = "Merged." if tasks else "Not merged: a task that it was checked with has ended."
    move_run(tx, run, RunStatus.SUCCEEDED, final_answer=answer)
    if tasks:
        rows = [
            {"_id": task.id, "base_tree": line.base, "head_tree": line.head, "changes_json": changes}
            for task, (_, line, changes) in zip(tasks, steps, strict=True)
        ]
        task_end.done(tx, tx.get(t.goals, run.goal_id), tx.update_all(t.tasks, rows), verified=run.config["verified"])
    return True
