"""What a worker reads and records about a run's files. It takes the snapshots itself, between these transactions."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from remit.domain.states import Role, TaskStatus, Wait
from remit.services.core import workspaces
from remit.services.core.actors import Lease
from remit.services.core.leases import leased, lock_run
from remit.services.core.workspaces import Advance, Line
from remit.services.queue.waiting import park
from remit.services.workflow import goal_control, siblings
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _R, _D = t.tasks.c, t.runs.c, t.task_deps.c
_SCRATCH_PATHS = 200


@dataclass(frozen=True)
class Origin:
    """Where a run's files come from."""

    workspace: Row
    run: Row
    task: Row | None
    above: list[Line]  # nearest first
    earlier: Row | None  # the attempt before it
    beside: list[Row]  # unmerged siblings that it has conflicted with, and must now build on
    scratch: list[str]  # the runs whose scratch it inherits, oldest first
    has_subtasks: bool


def workspace_of(tx: Tx, lease: Lease) -> Row:
    """A lone run gets its row only now, so that one which never writes has none."""
    run = leased(tx, lease)
    if not run.goal_id:
        workspaces.add(tx, workspaces.key_of(run), run.user_id, run.workdir, run.workspace, run_id=run.id)
    return tx.get(t.workspaces, workspaces.key_of(run))


def set_base(tx: Tx, lease: Lease, /, **values: str) -> Row:
    """The first snapshot stands."""
    workspace = tx.get(t.workspaces, workspaces.key_of(leased(tx, lease)), lock=True)
    return workspace if workspace.manifest or workspace.no_undo else tx.update(t.workspaces, workspace.id, **values)


def halt(tx: Tx, lease: Lease, reason: str) -> None:
    """Hold the work until its owner has put something right, and resumes it."""
    run = leased(tx, lease)
    park(tx, run, Wait.RESUME, reason)
    if run.goal_id:
        goal_control.pause_locked(tx, tx.get(t.goals, run.goal_id), reason)
        workspaces.forget_base(tx, run.goal_id)


def origin(tx: Tx, lease: Lease) -> Origin | None:
    """None for a lone run that has no workspace yet."""
    tx.snapshot()
    run = tx.get(t.runs, lease.run_id)
    workspace, task = workspaces.of_run(tx, run), tx.find(t.tasks, run.task_id)
    if workspace is None:
        return None
    above = workspaces.lines_above(tx, workspace, task)
    if task is None or task.parent_task_id is None:  # the final check sees exactly what will be applied
        return Origin(workspace, run, task, above, None, [], [], False)
    attempts = (_R.task_id == task.id, _R.role == Role.WORK.value, _R.id != run.id, _R.head_tree.is_not(None))
    earlier = (
        tx.first(sa.select(t.runs).where(*attempts).order_by(_R.attempt.desc()).limit(1)) if task.attempts > 1 else None
    )
    beside, scratch = [], []
    if task.failed_before and task.conflicts:
        beside = [each for each in siblings.sharing_check(tx, task) if each.id < task.id and each.head_tree]
    if workspace.scratch_json:
        mates = siblings.sharing_check(tx, task) if task.failed_before and run.role != Role.WORK else []
        scratch = _scratch_sources(tx, run, [task, *mates])
    return Origin(workspace, run, task, above, earlier, beside, scratch, tx.exists(_T.parent_task_id == task.id))


def _scratch_sources(tx: Tx, run: Row, tasks: Sequence[Row]) -> list[str]:
    """The latest attempts of the tasks, of all that they waited for, and of their subtasks and delegators."""
    ids = [task.id for task in tasks]
    near = _T.id.in_([*ids, *(node["id"] for node in tasks[0].ancestry_json)]) & (~_T.is_group | _T.id.in_(ids))
    done_below = _T.parent_task_id.in_(ids) & (_T.status == TaskStatus.DONE.value)
    found = sa.select(_T.id).where(near | done_below).cte("sources", recursive=True)
    found = found.union(sa.select(_D.after_id).join(found, _D.task_id == found.c.id))
    attempts = (_R.task_id.in_(sa.select(found.c.id)), _R.role == Role.WORK.value, _R.id != run.id)
    rows = tx.all(sa.select(_R.task_id, _R.id).where(*attempts, _R.head_tree.is_not(None)).order_by(_R.id))
    return sorted({row.task_id: row.id for row in rows}.values())


def record(tx: Tx, lease: Lease, advances: Sequence[Advance]) -> bool:
    """False if a line has moved. A run that has just been stopped may still record, until someone else takes it up."""
    run = lock_run(tx, lease.run_id, lease.task_id, lease.goal_id)
    return _is_taken_up(run, lease) or workspaces.advance(tx, workspaces.key_of(run), advances)


def record_in_place(tx: Tx, lease: Lease, advances: Sequence[Advance], seen_open: Sequence[str], is_open: bool) -> bool:
    """Also says whether the run may write from now on. False if a line has moved, or a run has opened unseen."""
    run = lock_run(tx, lease.run_id, lease.task_id, lease.goal_id)
    key = workspaces.key_of(run)
    open_runs = set(tx.get(t.workspaces, key, lock=True).open_runs_json)
    if _is_taken_up(run, lease):  # what it wrote is in the folder all the same
        advances = [each for each in advances if not each.old.run_id]
    if advances and not (open_runs <= set(seen_open) and workspaces.advance(tx, key, advances)):
        return False
    if is_open:
        open_runs.add(run.id)
    elif not run.worker or run.fence == lease.fence:  # or it is another worker's to close
        open_runs.discard(run.id)
    tx.update(t.workspaces, key, open_runs_json=sorted(open_runs))
    return True


def _is_taken_up(run: Row, lease: Lease) -> bool:
    return bool(run.fence > lease.fence + 1)


def note_scratch(tx: Tx, lease: Lease, paths: Sequence[str]) -> None:
    key = workspaces.key_of(tx.get(t.runs, lease.run_id))
    known = tx.get(t.workspaces, key, lock=True).scratch_json
    tx.update(t.workspaces, key, scratch_json=sorted({*known, *paths})[:_SCRATCH_PATHS])
