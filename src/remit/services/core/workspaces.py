"""The rows that record what a goal or a lone run has changed in its folder, and the trees that they name."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain.grants import Grant
from remit.domain.states import LIVE_RUN, ChangeState, Role, WorkspaceMode
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R = t.runs.c
_CARRIED = ("manifest", "base_tree", "head_tree", "applied_tree", "changes_json", "accepted_json", "keep_json")


class Line(NamedTuple):
    """A change that grows: one run's, or with no `run_id` the whole workspace's."""

    run_id: str | None
    base: str
    head: str


class Advance(NamedTuple):
    """A line as a worker read it, and what it is to become. Trees are worked out between the two transactions."""

    old: Line
    new: Line
    changes: list[dict[str, Any]]


def goal_key(goal_id: int) -> str:
    return f"goal:{goal_id}"


def key_of(run: Row) -> str:
    return goal_key(run.goal_id) if run.goal_id else f"run:{run.id}"


def of_goal(tx: Tx, goal_id: int, *, lock: bool = False) -> Row | None:
    return tx.find(t.workspaces, goal_key(goal_id), lock=lock)


def of_run(tx: Tx, run: Row, *, lock: bool = False) -> Row | None:
    """Lock it after the goal, the task and the run."""
    return tx.find(t.workspaces, key_of(run), lock=lock) if run.workspace else None


def has_effects(goal: Row) -> bool:
    """Whether the goal's work can change what a check finds.

    One that can write and has no workspace was started by release 0.1.0, and ends as it would have there.
    """
    grant = Grant.load(goal.grant_json)
    return bool(goal.workspace) or (grant.acts_outside and not grant.can_write)


def add(tx: Tx, key: str, owner_id: str, folder: str, mode: str, **values: Any) -> None:
    empty: dict[str, Any] = {
        "keep_json": [],
        "changes_json": [],
        "open_runs_json": [],
        "scratch_json": [],
        "accepted_json": {},
    }
    columns = {"owner_user_id": owner_id, "folder": folder, "mode": mode, "state": ChangeState.UNAPPLIED.value}
    tx.insert_new(t.workspaces, id=key, **columns, **empty | values)


def unapplied(workspace: Row | None) -> dict[str, Any]:
    """The columns with which a follow-up starts from a change that the folder doesn't hold. Empty if there is none."""
    if workspace is None or workspace.mode != WorkspaceMode.COPY or workspace.pruned_at:
        return {}
    waits = workspace.state != ChangeState.UNDONE and workspace.head_tree != (
        workspace.applied_tree or workspace.base_tree
    )
    return {name: getattr(workspace, name) for name in _CARRIED} if waits else {}


def forget_base(tx: Tx, goal_id: int) -> None:
    """If no work stands on the base yet, take it afresh, since its owner may be putting the folder right."""
    workspace = of_goal(tx, goal_id, lock=True)
    if workspace and workspace.mode == WorkspaceMode.COPY and workspace.base_tree == workspace.head_tree:
        begun = tx.exists(_R.goal_id == goal_id, _R.status.in_(LIVE_RUN), _R.base_tree.is_not(None))
        if not (begun or workspace.applied_tree):
            tx.update(t.workspaces, workspace.id, manifest=None, base_tree=None, head_tree=None, accepted_json={})


def accept_files(tx: Tx, goal_id: int, entries: Mapping[str, Any]) -> None:
    """From now on these versions of a check's own files stand in for those of the base."""
    if entries and (workspace := of_goal(tx, goal_id, lock=True)):
        tx.update(t.workspaces, workspace.id, accepted_json={**workspace.accepted_json, **entries})


def line_of(workspace: Row) -> Line:
    return Line(None, workspace.base_tree, workspace.head_tree)


def trees_of(workspace: Row, *, reverse: bool) -> tuple[str, str]:
    """The whole change, from one tree to the other."""
    trees = workspace.base_tree, workspace.head_tree
    return trees[::-1] if reverse else trees


def lines_above(tx: Tx, workspace: Row, task: Row | None) -> list[Line]:
    """What a task's work passes through, nearest first: the attempts that handed it down, and then the workspace."""
    above = [node["id"] for node in task.ancestry_json] if task else []
    at_work = (_R.task_id.in_(above), _R.role == Role.WORK.value, _R.status.in_(LIVE_RUN), _R.base_tree.is_not(None))
    delegators = sa.select(_R.id, _R.base_tree, _R.head_tree).where(*at_work).order_by(_R.task_id.desc())
    return [*(Line(*row) for row in (tx.all(delegators) if len(above) > 1 else ())), line_of(workspace)]


def advance(tx: Tx, key: str, advances: Sequence[Advance]) -> bool:
    """Move all the lines, or none if another worker has moved one. The caller has locked the goal or the lone run."""
    rows = [
        tx.get(t.runs, each.old.run_id, lock=True) if each.old.run_id else tx.get(t.workspaces, key, lock=True)
        for each in advances
    ]
    # A line that is already there is a commit that was never acknowledged.
    if any(
        (row.base_tree, row.head_tree) not in (old[1:], new[1:])
        for row, (old, new, _) in zip(rows, advances, strict=True)
    ):
        return False
    for row, (_, new, changes) in zip(rows, advances, strict=True):
        values: dict[str, Any] = {"base_tree": new.base, "head_tree": new.head, "changes_json": changes}
        if new.run_id:
            tx.update(t.runs, row.id, **values)
            if row.role == Role.WORK and row.status in LIVE_RUN:
                tx.update(t.tasks, row.task_id, **values)
            continue
        if row.mode == WorkspaceMode.IN_PLACE:  # the folder holds whatever there is
            state = ChangeState.APPLIED if changes else ChangeState.UNAPPLIED
            values |= {"applied_tree": new.head if changes else None, "state": state.value}
        tx.update(t.workspaces, key, **values)
    return True
