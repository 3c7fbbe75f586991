"""A person's apply and undo. Each queues a run, as the goal engine does, so any worker finishes it after a crash."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.states import LIVE_RUN, ChangeState, RunStatus, TaskStatus, WorkspaceMode
from remit.services.core import access, messages, vault, views, workspaces
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope, lock_run
from remit.services.operations import diffs
from remit.services.queue import reservations
from remit.services.queue.transitions import move_run
from remit.services.workflow import applies
from remit.store import tables as t
from remit.store.transaction import Row, Tx

Action = applies.Action
Kind = Literal["goal", "run"]
_T = t.tasks.c


class Applied(views.View):
    """How an apply or an undo went. Unless its status is `done`, it wrote nothing."""

    action: Literal["apply", "undo", "branch"]
    status: Literal["done", "unchanged", "conflict", "failed", "pending"]
    message: str
    changes: list[views.Change] = []  # what it wrote
    conflicts: list[str] = []
    run_id: str | None = None
    branch: str | None = None
    commit: str | None = None

    def or_raise(self) -> "Applied":
        if self.status not in ("done", "unchanged"):
            raise Conflict(self.message, code="files_conflict" if self.status == "conflict" else "not_written")
        return self


def _find(tx: Tx, actor: Actor, kind: Kind, ref: int | str, *, lock: bool) -> Row | None:
    actor.require_person("apply or undo a change")
    if kind == "goal":
        return workspaces.of_goal(tx, access.goal(tx, actor, ref, "own", lock=lock).id, lock=lock)
    run = access.run(tx, actor, str(ref), "own")
    if run.goal_id:
        raise Conflict(
            f"Run {run.id} is part of goal {run.goal_id}, whose change is applied and undone as a whole. "
            f"Use `remit goals apply {run.goal_id}` or `remit goals undo {run.goal_id}`.",
            code="wrong_state",
        )
    workspace = diffs.behind(tx, run)
    return workspace and tx.get(t.workspaces, workspace.id, lock=lock)


def under_way(tx: Tx, actor: Actor, kind: Kind, ref: int | str) -> str | None:
    """The run of an apply or undo that must end before another can start."""
    run = (workspace := _find(tx, actor, kind, ref, lock=False)) and applies.live_run(tx, workspace)
    return run.id if run and applies.outlasts_a_pause(tx, run) else None


def ask(tx: Tx, actor: Actor, kind: Kind, ref: int | str, action: Action) -> Applied:
    """Queue it, and keep it for this process. If there is nothing to do, say so."""
    workspace = _find(tx, actor, kind, ref, lock=True)
    if why := _needless(tx, workspace, action):
        return Applied(action=action, status="unchanged", message=why)
    assert workspace is not None
    tx.outside(diffs.Snapshots.open, diffs.Snapshots.of(tx, workspace), workspace.base_tree, workspace.head_tree)
    if workspace.mode == WorkspaceMode.IN_PLACE:
        applies.refuse_while_at_work(tx, workspace)
    run = applies.live_run(tx, workspace)
    if run is None:
        run = applies.start(tx, workspace, action, asked=True)
    elif (other := run.config["action"]) != action:
        raise Conflict(
            f"An {other} of it is under way. Finish that first:  {applies.command(workspace, other)}",
            code="wrong_state",
        )
    elif not run.config["asked"] or run.status == RunStatus.WAITING:  # a pause or a change of branch mustn't hold it
        run = tx.update(t.runs, lock_run(tx, run.id, run.task_id, run.goal_id).id, config=run.config | {"asked": True})
        if run.status == RunStatus.WAITING:
            move_run(tx, run, RunStatus.PENDING)
    if workspace.goal_id:
        body = f"Its owner asks to {action} the change."
        messages.event(tx, tx.get(t.goals, workspace.goal_id), "change.requested", body, run_id=run.id, sender=actor)
    reservations.reserve(tx, Scope(run_ids={run.id}))
    return Applied(action=action, status="pending", message="It is queued.", run_id=run.id)


def _needless(tx: Tx, workspace: Row | None, action: Action) -> str | None:
    if workspace is not None and workspace.no_undo and action == "undo":
        diffs.Snapshots.of(tx, workspace)
    if workspace is None:
        return f"There is nothing to {action}: it has no tool that changes files, or no snapshot was taken."
    if applies.has_begun(workspace) or (workspace.open_runs_json and action == "undo"):
        return None
    if workspace.no_undo:
        return "The change is already in the folder, since the work was done there."
    if not (workspace.changes_json or workspace.applied_tree not in (None, workspace.base_tree)):
        passed = "it changed no file" if workspace.mode == WorkspaceMode.IN_PLACE else "no change has passed"
        return f"There is nothing to {action}: {passed}."
    if applies.is_behind(workspace) if action == "apply" else workspace.applied_tree:
        return None
    if action == "undo" and workspace.state != ChangeState.UNDONE:
        return "There is nothing to undo: the change was never applied."
    if not (workspace.pruned_at or workspace.open_runs_json) and tx.outside(
        _was_reversed, diffs.Snapshots.of(tx, workspace), *workspaces.trees_of(workspace, reverse=action == "undo")
    ):
        return None
    return f"The change is already {'applied' if action == 'apply' else 'undone'}."


def _was_reversed(kept: diffs.Snapshots, before: str, after: str) -> bool:
    """In some file, as by `git checkout` or a change of branch."""
    from remit.workspaces import applying

    return applying.as_held(kept.open(before, after), before, after) != after


def outcome(tx: Tx, actor: Actor, run_id: str) -> Applied:
    """How an apply run went."""
    run = access.run(tx, actor, run_id)
    known = {"action": run.config["action"], "run_id": run.id}
    if run.status == RunStatus.SUCCEEDED:
        return Applied.of(known, status="done", message=run.final_answer, changes=run.changes_json)
    if run.status in LIVE_RUN:
        return Applied.of(known, status="pending", message="It has not ended yet. Ask again, or a worker will end it.")
    extra = tx.scalar(sa.select(t.steps.c.extra).where(t.steps.c.run_id == run.id)) or {}
    conflicts = extra.get("conflicts", [])
    status = "conflict" if conflicts else "failed"
    return Applied.of(known, status=status, message=run.error or run.reason, conflicts=conflicts)


def to_branch(tx: Tx, actor: Actor, kind: Kind, ref: int | str, name: str) -> Applied:
    """Commit the change to a new branch, and leave the folder alone. The same change gives the same commits."""
    workspace = _find(tx, actor, kind, ref, lock=True)
    kept = workspace and diffs.Snapshots.of(tx, workspace)
    if (
        not (workspace and kept and workspace.base_tree)
        or (head := diffs.head_of(tx, workspace)) == workspace.base_tree
    ):
        raise Conflict("There is no change to commit, so no branch was made.", code="no_change")
    goal, mask = tx.find(t.goals, workspace.goal_id), vault.masker(tx, workspace.owner_user_id).text
    title = goal.title if goal else (run := tx.get(t.runs, workspace.run_id)).follow_up or run.prompt
    steps = tuple((mask(task.title), *task[1:]) for task in (_merged_tasks(tx, goal, workspace) if goal else ()))
    whole = (mask(title), workspace.base_tree, head, max([workspace.created_at, *(step[3] for step in steps)]))
    made = tx.outside(_commit, kept, name, steps, whole, workspace.created_at)
    if goal and made.status == "done":
        messages.event(tx, goal, "change.committed", made.message, sender=actor)
    return made


def _merged_tasks(tx: Tx, goal: Row, workspace: Row) -> list[Row]:
    """An agent's own subtasks are part of its task's commit. A follow-up may begin with an earlier goal's tasks."""
    groups = sa.select(_T.id).where(_T.goal_id == goal.id, _T.is_group).correlate(None)
    merged = (_T.status == TaskStatus.DONE.value, _T.parent_task_id.in_(groups), _T.head_tree.is_not(None))
    query = sa.select(_T.title, _T.base_tree, _T.head_tree, _T.completed_at).where(_T.goal_id == goal.id, *merged)
    own = list(tx.all(query.order_by(_T.completion_message_id)))
    earlier = workspaces.of_goal(tx, goal.continued_from_goal_id) if goal.continued_from_goal_id else None
    start = own[0].base_tree if own else workspace.head_tree
    if earlier and (earlier.base_tree, earlier.head_tree) == (workspace.base_tree, start):
        return [*_merged_tasks(tx, tx.get(t.goals, earlier.goal_id), earlier), *own]
    return own


_Step = tuple[str, str, str, datetime]


def _commit(kept: diffs.Snapshots, name: str, steps: tuple[_Step, ...], whole: _Step, began: datetime) -> Applied:
    from remit.workspaces import branches
    from remit.workspaces.diffs import changes

    store, change = kept.open(*whole[1:3]), branches.Step(*whole)
    made = branches.create(store, kept.manifest, name, change, [branches.Step(*step) for step in steps], began)
    commits = f"{made.commits:,} commit{'s' * (made.commits != 1)}"
    message = f"The branch {name} {'now' if made.is_new else 'already'} holds the change, in {commits}."
    return Applied.of(
        {"action": "branch", "branch": name, "commit": made.tip},
        status="done" if made.is_new else "unchanged",
        message=f"{message} The folder is as it was.",
        changes=changes(store, change.before, change.after) if made.is_new else [],
    )
