"""From a result that passed to a finished task. In private copies, a run of its own merges it first."""

from collections.abc import Mapping, Sequence

import sqlalchemy as sa

from remit.domain.grants import Grant
from remit.domain.specs import AgentSpec
from remit.domain.states import Role, TaskStatus, WorkspaceMode
from remit.domain.text import clip, one_line
from remit.services.queue.runs import add_run, task_columns
from remit.services.workflow import siblings, task_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx

MAX_CONFLICTS = 10  # of one task. Each means that another task got through, so the goal is moving.
_CONFLICTS_BEFORE_TURNS = 2
_AT_WORK = (TaskStatus.CLAIMED, TaskStatus.IN_PROGRESS, TaskStatus.AWAITING_VERIFICATION)
_T = t.tasks.c
_CONFLICT_CHARS, _OTHERS_SHOWN = 6000, 5


def accept(tx: Tx, goal: Row, tasks: Sequence[Row], *, verified: bool) -> None:
    """Verified tasks were judged together, so they are merged all or none."""
    changed = [task for task in tasks if goal.workspace == WorkspaceMode.COPY and task.base_tree != task.head_tree]
    if verified and changed:
        _start(tx, goal, tasks, verified=True)
        return
    for task in changed:
        _start(tx, goal, [task], verified=False)
    if unchanged := [task for task in tasks if task not in changed]:
        task_end.done(tx, goal, unchanged, verified=verified)


def _start(tx: Tx, goal: Row, tasks: Sequence[Row], *, verified: bool) -> None:
    spec, prompt = AgentSpec.model_construct(name="merge"), f"Merge {', '.join(task.key for task in tasks)}"
    config = {"tasks": siblings.roll(tasks), "verified": verified}
    add_run(tx, goal.owner_user_id, spec, Grant(), prompt, config=config, **task_columns(goal, tasks[0], Role.MERGE))


def in_turn(tx: Tx, ready: Sequence[Row]) -> list[Row]:
    """Those of the tasks that may start. Siblings that keep conflicting go one at a time.

    All at once, only one of them would get through each round. Those that are judged together build on each other.
    """
    contending = (_T.conflicts >= _CONFLICTS_BEFORE_TURNS, _T.failed_before.is_not(True), _T.status.in_(_AT_WORK))
    starting, parents = [], set()
    for task in ready:
        if task.conflicts >= _CONFLICTS_BEFORE_TURNS and not task.failed_before:
            if task.parent_task_id in parents or tx.exists(_T.parent_task_id == task.parent_task_id, *contending):
                continue
            parents.add(task.parent_task_id)
        starting.append(task)
    return starting


def conflicted(tx: Tx, goal: Row, task: Row, conflicts: Mapping[str, str], beside: Sequence[Row] = ()) -> None:
    """Hand the task back, at no cost to its attempts or its agent. `beside` were merged just before it."""
    task = tx.update(t.tasks, task.id, conflicts=task.conflicts + 1)
    names = ", ".join(list(conflicts)[:10])
    if task.conflicts > MAX_CONFLICTS:
        task_end.fail(tx, goal, task, f"Its work conflicted with other tasks' {task.conflicts} times, last in {names}.")
        return
    since = (_T.goal_id == goal.id, _T.status == TaskStatus.DONE.value, _T.completed_at >= task.claimed_at)
    others = [
        f"- {other.key}: {one_line(other.title)}. {one_line(other.description, 300)}"
        for other in (*beside, *tx.all(sa.select(t.tasks).where(*since).order_by(_T.id.desc())))
        if any(
            change["path"] in conflicts or change.get("old_path") in conflicts for change in other.changes_json or ()
        )
    ]
    parts = (
        f"Your change conflicts with other work, in {names}.",
        "\n".join(["That work was for:", *others[:_OTHERS_SHOWN]]) if others else "",
        "Those files now hold the other work. Make your change to them again, and keep what it was for.",
        clip("\n".join(f"{path}:\n{text}" for path, text in conflicts.items()), _CONFLICT_CHARS),
    )
    task_end.attempt_failed(tx, goal, task, "\n".join(filter(None, parts)), counts=False)
