"""Which tasks' commands run again when a goal's work is done, since later work may have broken what they passed."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from remit.domain.states import Role, TaskStatus, WorkspaceMode
from remit.services.core import workspaces
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _R, _V = t.tasks.c, t.runs.c, t.verdicts.c


def rechecks(tx: Tx, goal: Row, root: Row) -> Iterator[tuple[dict[str, Any], str]]:
    """Each distinct verifier, with the key of its first task. The goal's own command covers those that repeat it."""
    if not workspaces.has_effects(goal):
        return
    own = root.verifier_config_json or {}
    seen = {(own.get("cmd"), own.get("cwd"))}
    groups = sa.select(_T.id).where(_T.goal_id == goal.id, _T.is_group).correlate(None)
    passed = (_T.goal_id == goal.id, _T.status == TaskStatus.DONE.value, ~_T.superseded, _T.parent_task_id.in_(groups))
    commands = _T.verifier_config_json["kind"].as_string() == "command"
    outdated = sa.select(_T.verifier_config_json, _T.key).where(*passed, commands, _is_outdated(tx, goal))
    for verifier, key in tx.all(outdated.order_by(_T.id)):
        if verifier.get("recheck", True) and (command := (verifier["cmd"], verifier["cwd"])) not in seen:
            seen.add(command)
            yield verifier, key


def _is_outdated(tx: Tx, goal: Row) -> sa.ColumnElement[bool]:
    if goal.workspace == WorkspaceMode.COPY and (workspace := workspaces.of_goal(tx, goal.id)):
        # Scratch, which won't be applied, or an allowed change to a check may have helped any of them pass.
        in_doubt = workspace.scratch_json or workspace.accepted_json
        return sa.true() if in_doubt else _T.checked_tree.is_distinct_from(workspace.head_tree)
    last_work = sa.select(sa.func.max(_R.finished_at)).where(_R.goal_id == goal.id, _R.role == Role.WORK.value)
    return sa.exists().where(
        _V.task_id == _T.id, _V.attempt == _T.attempts, _V.created_at < last_work.scalar_subquery()
    )
