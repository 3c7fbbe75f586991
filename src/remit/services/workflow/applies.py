"""Starting the run that writes a change into the user's folder, or takes it out again.

Once that run has begun, its workspace is `applying` or `undoing`, and nothing may stop it but its own end.
"""

from typing import Any, Literal

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.grants import Grant
from remit.domain.specs import AgentSpec
from remit.domain.states import LIVE_RUN, ChangeState, Role, RunStatus, TaskStatus, Wait, WorkspaceMode
from remit.services.core import messages, workspaces
from remit.services.queue.runs import add_run, task_columns
from remit.services.queue.waiting import park, wake_all
from remit.store import tables as t
from remit.store.transaction import Row, Tx
from remit.store.types import db_now

Action = Literal["apply", "undo"]
BEGUN = {"apply": ChangeState.APPLYING, "undo": ChangeState.UNDOING}
HELD_BACK = "It waits for an undo or an apply of its change to end."
_T, _R = t.tasks.c, t.runs.c


def has_begun(workspace: Row | None) -> bool:
    return workspace is not None and workspace.state in BEGUN.values()


def is_behind(workspace: Row) -> bool:
    """Whether the folder lacks some of the change."""
    return bool((workspace.applied_tree or workspace.base_tree) != workspace.head_tree)


def runs_of(workspace: Row) -> sa.ColumnElement[bool]:
    own = _R.goal_id == workspace.goal_id if workspace.goal_id else _R.config["workspace"].as_string() == workspace.id
    return sa.and_(_R.role == Role.APPLY.value, own)


def live_run(tx: Tx, workspace: Row) -> Row | None:
    return tx.first(sa.select(t.runs).where(_R.status.in_(LIVE_RUN), runs_of(workspace)))


def start(tx: Tx, workspace: Row, action: Action, *, asked: bool) -> Row:
    """`asked` says that a person wants it now, whatever the state of the goal or of the repository."""
    columns: dict[str, Any]
    if workspace.goal_id:
        goal = tx.get(t.goals, workspace.goal_id)
        columns = task_columns(goal, tx.get(t.tasks, goal.root_task_id), Role.APPLY)
    else:
        limit_keys = tx.get(t.runs, workspace.run_id).limit_keys[:1]
        columns = {"role": Role.APPLY.value, "workdir": workspace.folder, "limit_keys": limit_keys}
    if asked:
        columns |= {"status": RunStatus.PENDING.value, "waiting_for": None, "reason": None}
    config = {"workspace": workspace.id, "action": action, "asked": asked, "completes": not asked}
    prompt = f"{action.capitalize()} the change of {workspace.id.replace(':', ' ')} in {workspace.folder}"
    spec = AgentSpec.model_construct(name=Role.APPLY.value)
    columns |= {"config": config | {"was": workspace.state}, "workspace": None}
    return add_run(tx, workspace.owner_user_id, spec, Grant(), prompt, **columns)


def before_completing(tx: Tx, goal: Row) -> bool:
    """Start the apply of a locked goal whose work is done, if one is due. Says whether the goal must wait."""
    workspace = workspaces.of_goal(tx, goal.id, lock=True) if goal.workspace else None
    if workspace is None:
        return False
    if live_run(tx, workspace):
        return True
    if workspace.mode != WorkspaceMode.COPY or not (workspace.auto_apply and is_behind(workspace)):
        return False
    if group := _rejected_group(tx, goal):
        note = f"It was not applied, since it holds the work of {group.key}, which its verifier rejected."
        tx.update(t.workspaces, workspace.id, note=note)
        messages.event(tx, goal, "change.unapplied", note)
        return False
    start(tx, workspace, "apply", asked=False)
    return True


def _rejected_group(tx: Tx, goal: Row) -> Row | None:
    """A group's children are merged before it is judged, so a rejected one leaves their work in the head."""
    root, later = tx.get(t.tasks, goal.root_task_id), t.tasks.alias().c
    if root.verifier_config_json and root.verified:
        return None
    rejected = sa.exists().where(t.verdicts.c.task_id == _T.id, t.verdicts.c.passed.is_(False))
    redone = sa.exists().where(later.goal_id == goal.id, later.key == _T.key, later.id > _T.id, later.verified)
    failed = (_T.goal_id == goal.id, _T.status == TaskStatus.FAILED.value, _T.is_group)
    return tx.first(sa.select(_T.key).where(*failed, rejected, ~redone))


def outlasts_a_pause(tx: Tx, run: Row) -> bool:
    return run.role == Role.APPLY and (run.config["asked"] or has_begun(tx.get(t.workspaces, run.config["workspace"])))


def refuse_to_stop(workspace: Row | None) -> None:
    if workspace is not None and has_begun(workspace):
        action = "undo" if workspace.state == ChangeState.UNDOING else "apply"
        raise Conflict(
            f"Its change is being written to {workspace.folder}, which can't stop half-way. Try again in a moment. "
            f"If the process that was at it died, finish with:  {command(workspace, action)}",
            code="wrong_state",
        )


def leave_to_owner(tx: Tx, run: Row, why: str) -> bool:
    """Instead of failing an apply that has begun, which would say that the folder holds none of the change."""
    workspace = tx.get(t.workspaces, run.config["workspace"], lock=True) if run.role == Role.APPLY else None
    if workspace is None or not has_begun(workspace):
        return False
    finish = command(workspace, run.config["action"])
    note = f"{why} The folder may hold part of the change. Finish with:  {finish}"
    park(tx, run, Wait.RESUME, note)
    tx.update(t.workspaces, workspace.id, note=note)
    return True


def refuse_while_at_work(tx: Tx, workspace: Row) -> None:
    """In place, an undo would race the agents for the same files."""
    if tx.exists(_work_of(workspace), _R.status == RunStatus.RUNNING.value, _R.lease_expires_at > db_now()):
        raise Conflict(
            f"The work is still writing in {workspace.folder}. If its process has died, try again in "
            f"{tx.settings.lease_seconds:g} s. Otherwise let it end, or stop it with:  {command(workspace, 'cancel')}",
            code="wrong_state",
        )


def hold_back(tx: Tx, run: Row) -> bool:
    """The same race, from the other side. Says whether a locked, running run now waits."""
    in_place = run.workspace == WorkspaceMode.IN_PLACE and (run.goal_id or run.base_tree)
    if not (in_place and has_begun(workspaces.of_run(tx, run, lock=True))):
        return False
    park(tx, run, Wait.RESUME, HELD_BACK)
    return True


def let_go(tx: Tx, workspace: Row) -> None:
    if workspace.mode == WorkspaceMode.IN_PLACE:
        wake_all(tx, _work_of(workspace), _R.reason == HELD_BACK)


def _work_of(workspace: Row) -> sa.ColumnElement[bool]:
    own = _R.goal_id == workspace.goal_id if workspace.goal_id else _R.id == workspace.run_id
    return sa.and_(own, _R.role != Role.APPLY.value)


def command(workspace: Row, verb: str) -> str:
    return f"remit {'goals' if workspace.goal_id else 'runs'} {verb} {workspace.goal_id or workspace.run_id}"
