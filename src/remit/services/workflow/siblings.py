"""Tasks that are judged together: siblings with the same `after` and the same check, which failed before they began.

None of them can pass alone, so each result waits for the others, and the check runs once on their merged work.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.states import LIVE_RUN, LIVE_TASK, ApprovalKind, Role, TaskStatus
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _D, _R, _A = t.tasks.c, t.task_deps.c, t.runs.c, t.approvals.c
_AWAITING = TaskStatus.AWAITING_VERIFICATION.value


def is_held(task: Row) -> bool:
    """Whether its result waits for those of its siblings."""
    return bool(task.failed_before and not task.is_group)


def check_of(tasks: Sequence[Row]) -> dict[str, Any]:
    """Their common verifier, with all that any of them is allowed."""
    verifiers = [task.verifier_config_json for task in tasks]
    editable = sorted({pattern for each in verifiers for pattern in each.get("editable", ())})
    return {**verifiers[0], "editable": editable, "timeout_sec": max(each["timeout_sec"] for each in verifiers)}


def sharing_check(tx: Tx, task: Row) -> list[Row]:
    """The unfinished tasks that share the task's command and its place in the plan, itself among them."""
    verifier, stored = task.verifier_config_json or {}, _T.verifier_config_json
    if not verifier.get("cmd") or task.is_group:
        return [task]
    alike = (_T.parent_task_id == task.parent_task_id, ~_T.is_group, stored["cmd"].as_string() == verifier["cmd"])
    live = (_T.status.in_(LIVE_TASK), _T.approved_at.is_not(None))
    found = tx.all(sa.select(t.tasks).where(*alike, *live).order_by(_T.id))
    after = defaultdict(set)
    for task_id, after_id in tx.all(sa.select(t.task_deps).where(_D.task_id.in_([each.id for each in found]))):
        after[task_id].add(after_id)
    return [
        each
        for each in found
        if after[each.id] == after[task.id] and each.verifier_config_json["cwd"] == verifier["cwd"]
    ]


def due(tx: Tx, goal_id: int, *, wait_for_all: bool = True) -> Iterator[list[Row]]:
    """Each set of results that nothing judges yet. With `wait_for_all`, only once its last member is in."""
    held = sa.select(t.tasks).where(_T.goal_id == goal_id, _T.status == _AWAITING, _T.failed_before, ~_T.is_group)
    seen: set[int] = set()
    for task in tx.all(held.order_by(_T.id)):
        if task.id not in seen:
            members = [each for each in sharing_check(tx, task) if each.failed_before]
            seen.update(each.id for each in members)
            arrived = [each for each in members if each.status == _AWAITING]
            if arrived and (len(arrived) == len(members) or not wait_for_all) and not _is_being_judged(tx, arrived):
                yield arrived


def _is_being_judged(tx: Tx, tasks: Sequence[Row]) -> bool:
    ids = [task.id for task in tasks]
    asked = (_A.task_id.in_(ids), _A.kind == ApprovalKind.VERDICT.value, _A.status == "pending")
    return tx.exists(_R.task_id.in_(ids), _R.status.in_(LIVE_RUN)) or tx.exists(*asked)


def roll(tasks: Sequence[Row]) -> list[list[int]]:
    """How a run's config names the attempts that it is about."""
    return [[task.id, task.attempts] for task in tasks]


def on_roll(tx: Tx, named: Sequence[Sequence[int]]) -> list[Row]:
    """The tasks, locked. Empty if one has left since, as the others' work is then not what was checked."""
    tasks = list(tx.lock_all(t.tasks, [task_id for task_id, _ in named]))
    return tasks if roll([task for task in tasks if task.status == _AWAITING]) == named else []


def judged_with(tx: Tx, task: Row) -> list[Row]:
    """The tasks that the latest check of this one speaks for."""
    if not is_held(task):
        return [task]
    checks = sa.select(_R.config).where(_R.task_id == task.id, _R.role == Role.CHECK.value, _R.attempt == task.attempts)
    config = tx.scalar(checks.order_by(_R.id.desc()).limit(1))
    return on_roll(tx, config["tasks"]) if config else [task]
