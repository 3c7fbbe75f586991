"""In place, a goal's writing attempts take turns with its verifiers, so that no verdict falls on half an edit.

Attempts share their turn, and so do verifiers. A run loses its turn whenever it stops running.
"""

import sqlalchemy as sa

from remit.domain.grants import Grant
from remit.domain.states import Role, RunStatus, Wait, WorkspaceMode
from remit.services.queue.waiting import park, wake_all
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R = t.runs.c
_VERIFIERS = (Role.CHECK.value, Role.REVIEW.value)
_WAITS = _R.waiting_for == Wait.TURN.value


def take(tx: Tx, run: Row) -> bool:
    """Whether a locked, running run may go on. If not, it now waits."""
    if run.workspace != WorkspaceMode.IN_PLACE or not run.goal_id or run.folder_turn:
        return True
    judges = run.role in _VERIFIERS
    if not (judges or (run.role == Role.WORK and Grant.load(run.config["grant"]).can_write)):
        return True
    if _is_written(tx, run.goal_id) if judges else _is_judged(tx, run.goal_id):
        others = "other agents to finish their edits" if judges else "a check of the folder to end"
        park(tx, run, Wait.TURN, f"It waits for {others}.")
        return False
    tx.update(t.runs, run.id, folder_turn="check" if judges else "write")
    return True


def pass_on(tx: Tx, goal_id: int) -> None:
    """Wake those of a locked goal's runs whose turn has come."""
    if not _is_judged(tx, goal_id):
        wake_all(tx, _R.goal_id == goal_id, _WAITS)
    elif not _is_written(tx, goal_id):
        wake_all(tx, _R.goal_id == goal_id, _WAITS, _R.role.in_(_VERIFIERS))


def _is_written(tx: Tx, goal_id: int) -> bool:
    return tx.exists(_R.goal_id == goal_id, _R.status == RunStatus.RUNNING.value, _R.folder_turn == "write")


def _is_judged(tx: Tx, goal_id: int) -> bool:
    """A verifier that is only in line counts, or a stream of attempts could keep it waiting for ever."""
    due = sa.or_(_R.status.in_((RunStatus.PENDING.value, RunStatus.RUNNING.value)), _WAITS)
    return tx.exists(_R.goal_id == goal_id, _R.role.in_(_VERIFIERS), due)
