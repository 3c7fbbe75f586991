"""How a goal's checks stand before work begins."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain.states import TaskStatus
from remit.services.core import messages, workspaces
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.workflow import siblings, task_graph
from remit.store import tables as t
from remit.store.transaction import Tx

_T = t.tasks.c
Check = dict[str, Any]


class Untried(NamedTuple):
    own: Check | None  # the goal's
    every: list[Check]  # all that its owner wrote


def untried(tx: Tx, lease: Lease) -> Untried | None:
    """None once any run of the goal has tried them."""
    goal = tx.get(t.goals, lease.goal_id)
    if not goal.awaits_baseline:
        return None
    stored = tx.all(sa.select(_T.id, _T.verifier_config_json).where(_T.goal_id == goal.id).order_by(_T.id))
    commands = {task_id: task_graph.command_of(verifier) for task_id, verifier in stored}
    return Untried(
        commands[goal.root_task_id], [each for each in commands.values() if each and not each["model_written"]]
    )


def tried(tx: Tx, lease: Lease, failed: bool | None) -> None:
    """`failed` is None if the goal has no command of its own, or that gave no verdict."""
    goal = tx.get(t.goals, leased(tx, lease).goal_id)
    if goal.awaits_baseline:
        tx.update(t.goals, goal.id, awaits_baseline=False)
        tx.update(t.tasks, goal.root_task_id, failed_before=failed)
        if failed is not None:
            text = f"Before any work, the goal's check {'fails' if failed else 'passes'}."
            messages.event(tx, goal, "baseline", text, run_id=lease.run_id)


def shared_check(tx: Tx, lease: Lease) -> Check | None:
    """The task's command, if siblings share it and nobody knows yet whether it fails without their work."""
    task = tx.get(t.tasks, leased(tx, lease).task_id)
    goal = tx.get(t.goals, task.goal_id)
    if task.failed_before is not None or not workspaces.has_effects(goal) or len(siblings.sharing_check(tx, task)) < 2:
        return None
    root = tx.get(t.tasks, goal.root_task_id)
    check, goals = (task_graph.command_of(each.verifier_config_json) or {} for each in (task, root))
    is_goals = all(check[name] == goals.get(name) for name in ("cmd", "cwd"))
    untouched = not tx.exists(_T.goal_id == task.goal_id, _T.status == TaskStatus.DONE.value)
    if is_goals and root.failed_before is not None and untouched and task.parent_task_id == root.id:
        note_shared(tx, lease, root.failed_before)
        return None
    return check


def note_shared(tx: Tx, lease: Lease, failed: bool) -> None:
    task = tx.get(t.tasks, leased(tx, lease).task_id)
    if task.failed_before is None:
        unjudged = (
            each for each in siblings.sharing_check(tx, task) if each.status != TaskStatus.AWAITING_VERIFICATION
        )
        tx.update_many(t.tasks, [{"_id": each.id, "failed_before": failed} for each in unjudged])
