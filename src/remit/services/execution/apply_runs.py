"""What the worker of an apply run asks of the database. It holds the folder's lock meanwhile."""

from collections.abc import Sequence
from typing import Any

from remit.domain.states import GoalStatus, Wait, WorkspaceMode
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.queue.runs import PAUSED
from remit.services.queue.waiting import park
from remit.services.workflow import applies, apply_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx, Values


def begin(tx: Tx, lease: Lease) -> tuple[Row, Row] | None:
    """The run and its workspace, or None if it must wait. From here on it can't be paused or cancelled."""
    run = leased(tx, lease)
    workspace = tx.get(t.workspaces, run.config["workspace"], lock=True)
    if not applies.outlasts_a_pause(tx, run) and tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED:
        park(tx, run, Wait.RESUME, PAUSED)
        return None
    if workspace.mode == WorkspaceMode.IN_PLACE and not applies.has_begun(workspace):
        applies.refuse_while_at_work(tx, workspace)
    return run, tx.update(t.workspaces, workspace.id, state=applies.BEGUN[run.config["action"]].value)


def record_head(tx: Tx, lease: Lease, tree: str, changes: list[dict[str, Any]]) -> Row:
    """In place: what a run that died had left in the folder."""
    key = leased(tx, lease).config["workspace"]
    return tx.update(t.workspaces, key, head_tree=tree, applied_tree=tree, changes_json=changes, open_runs_json=[])


def written(tx: Tx, lease: Lease, target: str, summary: str, note: str | None, files: Values) -> None:
    apply_end.written(tx, leased(tx, lease), target, summary, note, **files)


def not_written(tx: Tx, lease: Lease, why: str, conflicts: Sequence[str] = ()) -> None:
    apply_end.not_written(tx, leased(tx, lease), why, conflicts)
