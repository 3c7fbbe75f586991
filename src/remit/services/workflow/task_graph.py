"""A goal's task graph: subtrees, dependencies and their counts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.states import TaskStatus
from remit.services.core import views
from remit.services.queue.transitions import mark
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_T, _D = t.tasks.c, t.task_deps.c
_DEPENDANTS = sa.select(_D.task_id).where(_D.after_id == sa.bindparam("done"))
_FREED = (
    sa.select(_D.task_id, sa.func.count().label("edges"))
    .where(among(_D.after_id, "ids"))
    .group_by(_D.task_id)
    .subquery()
)
_UNBLOCK = t.tasks.update().where(_T.id == _FREED.c.task_id).values(blockers=_T.blockers - _FREED.c.edges)
_WAITED_FOR = (
    sa.select(t.tasks, _D.task_id.label("waiter"))
    .join(t.task_deps, _D.after_id == _T.id)
    .where(among(_D.task_id, "ids"))
    .order_by(_T.id)
)
_VERIFIERS = sa.select(_T.verifier_config_json, _T.id).where(among(_T.id, "ids"))
_BLOCK = t.tasks.update().where(_T.id == sa.bindparam("task")).values(blockers=_T.blockers + sa.bindparam("more"))


def subtree(task_id: int) -> sa.Select[int]:
    """The ids of a task and everything below it."""
    found = sa.select(_T.id).where(_T.id == task_id).cte("subtree", recursive=True)
    found = found.union_all(sa.select(_T.id).join(found, _T.parent_task_id == found.c.id))
    return sa.select(found.c.id)


def totals() -> sa.Select[int, int, int, int]:
    return sa.select(
        sa.func.coalesce(sa.func.sum(_T.spent_micros), 0).label("spent_micros"),
        sa.func.coalesce(sa.func.sum(_T.spent_tokens), 0).label("spent_tokens"),
        sa.func.coalesce(sa.func.sum(_T.estimated_micros), 0).label("estimated_micros"),
        sa.func.count().label("task_count"),
    )


def rollup(tx: Tx, task_id: int) -> views.Rollup:
    return views.Rollup.of(tx.execute(totals().where(_T.id.in_(subtree(task_id)))).one())


def dependants(tx: Tx, task_id: int) -> Sequence[Row]:
    return tx.all(sa.select(t.tasks).where(_T.id.in_(_DEPENDANTS)).order_by(_T.id), {"done": task_id})


def waited_for(tx: Tx, task_ids: Sequence[int]) -> defaultdict[int, list[Row]]:
    """The tasks that each of these waits for."""
    found: defaultdict[int, list[Row]] = defaultdict(list)
    for row in tx.all(_WAITED_FOR, {"ids": task_ids}):
        found[row.waiter].append(row)
    return found


def reviewers_over(tx: Tx, task: Row) -> set[int]:
    """The agents that are named to verify the task, or anything that it is part of."""
    above = [node["id"] for node in task.ancestry_json]
    verifiers = [task.verifier_config_json, *(tx.column(_VERIFIERS, {"ids": above}) if above else ())]
    return {verifier["agent_id"] for verifier in verifiers if verifier and verifier["agent_id"]}


def command_of(verifier: dict[str, Any] | None) -> dict[str, Any] | None:
    """What it takes to run a stored verifier, if it is a command."""
    if verifier is None or verifier["kind"] != "command":
        return None
    return {name: verifier[name] for name in ("cmd", "cwd", "timeout_sec", "model_written")}


def checks_over(tx: Tx, tasks: Sequence[Row]) -> dict[int, dict[str, Any]]:
    """For each task that a command will judge, the first such command: its own, or that of the nearest task above."""
    above = {node["id"] for task in tasks for node in task.ancestry_json}
    commands = {task_id: command_of(verifier) for verifier, task_id in tx.all(_VERIFIERS, {"ids": list(above)})}
    found = {}
    for task in tasks:
        nearest = [command_of(task.verifier_config_json), *(commands[node["id"]] for node in task.ancestry_json[::-1])]
        if command := next(filter(None, nearest), None):
            found[task.id] = command
    return found


def connect(tx: Tx, edges: Iterable[tuple[int, int]], done: Collection[int] = ()) -> None:
    """Make each first task wait for the second. `done` are the ids that already are."""
    unique = list(dict.fromkeys(edges))
    tx.insert_many(t.task_deps, [{"task_id": task_id, "after_id": after_id} for task_id, after_id in unique])
    if counts := Counter(task_id for task_id, after_id in unique if after_id not in done):
        tx.connection.execute(_BLOCK, [{"task": task_id, "more": more} for task_id, more in counts.items()])


def unblock_dependants(tx: Tx, task_ids: Sequence[int]) -> None:
    tx.execute(_UNBLOCK, {"ids": task_ids})


def forget(tx: Tx, task_id: int) -> None:
    """Stop anything from waiting for a task that will never be done."""
    unblock_dependants(tx, [task_id])
    tx.execute(t.task_deps.delete().where(_D.after_id == task_id))


def repoint(tx: Tx, old: Row, new_id: int) -> None:
    """Make what waits for a task wait for its successor instead. Work that a finished task set off goes on."""
    waiting = dependants(tx, old.id)
    if old.status == TaskStatus.DONE:
        waiting = [task for task in waiting if task.status == TaskStatus.APPROVED]
        tx.execute(t.task_deps.delete().where(_D.after_id == old.id, _D.task_id.in_([task.id for task in waiting])))
    else:
        forget(tx, old.id)
    already = set(tx.column(_DEPENDANTS, {"done": new_id}))
    connect(tx, [(task.id, new_id) for task in waiting if task.id not in already])
    tx.update(t.tasks, old.id, superseded=True)
    mark(tx, old.goal_id)


def latest_rejection(tx: Tx, goal_id: int) -> Row | None:
    rejections = sa.select(t.verdicts).join(t.tasks).where(_T.goal_id == goal_id, t.verdicts.c.passed.is_(False))
    return tx.first(rejections.order_by(t.verdicts.c.id.desc()).limit(1))


def unhandled_failures(tx: Tx, goal_id: int) -> Sequence[Row]:
    """Failed and cancelled tasks that nobody has dealt with."""
    ended = _T.status.in_((TaskStatus.FAILED.value, TaskStatus.CANCELLED.value))
    return tx.all(sa.select(t.tasks).where(_T.goal_id == goal_id, ended, ~_T.superseded).order_by(_T.id))
