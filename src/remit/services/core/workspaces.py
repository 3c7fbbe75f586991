"""Finding the row that records what a goal or a lone run has changed in its folder."""

from remit.store import tables as t
from remit.store.transaction import Row, Tx


def goal_key(goal_id: int) -> str:
    return f"goal:{goal_id}"


def key_of(run: Row) -> str:
    return goal_key(run.goal_id) if run.goal_id else f"run:{run.id}"


def of_goal(tx: Tx, goal_id: int, *, lock: bool = False) -> Row | None:
    return tx.find(t.workspaces, goal_key(goal_id), lock=lock)


def of_run(tx: Tx, run: Row, *, lock: bool = False) -> Row | None:
    """Lock it after the goal, the task and the run."""
    return tx.find(t.workspaces, key_of(run), lock=lock) if run.workspace else None
