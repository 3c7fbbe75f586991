"""Parking a run until something happens, and waking it."""

import sqlalchemy as sa

from remit.domain.states import GoalStatus, RunStatus, Wait
from remit.services.core import vault
from remit.services.core.leases import lock_run
from remit.services.core.steps import append_steps, result_of
from remit.services.queue.runs import PAUSED, live_runs
from remit.services.queue.transitions import INTERRUPTED, move_run
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R = t.runs.c


def park(tx: Tx, run: Row, wait: Wait, reason: str, *, on: str | None = None, wake_at: float | None = None) -> Row:
    """A waiting run holds no worker, memory or lease. `wake_at` is by the wall clock."""
    values = {"waiting_for": wait.value, "waiting_on": on, "reason": reason, "wake_at": wake_at}
    if run.status == RunStatus.WAITING:
        return tx.update(t.runs, run.id, **values)
    return move_run(tx, run, RunStatus.WAITING, "its run began to wait", **values)


def wake(tx: Tx, run: Row) -> None:
    """Every wake passes this gate: a run of a paused goal goes on waiting."""
    if run.status != RunStatus.WAITING:
        return
    if run.goal_id and tx.get(t.goals, run.goal_id).status == GoalStatus.PAUSED:
        park(tx, run, Wait.RESUME, PAUSED)
    elif run.paused:
        park(tx, run, Wait.RESUME, INTERRUPTED)
    else:
        move_run(tx, run, RunStatus.PENDING)


def wake_all(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    waiting = sa.select(_R.id, _R.task_id, _R.goal_id).where(_R.status == RunStatus.WAITING.value, *where)
    for found in tx.all(waiting.order_by(_R.goal_id, _R.id)):
        wake(tx, lock_run(tx, *found))


def unpause(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    """Let lone runs that were interrupted be woken again."""
    tx.update_many(t.runs, [{"_id": run.id, "paused": False} for run in live_runs(tx, _R.paused, *where)])


def answer_call(tx: Tx, run: Row, text: str, *, is_error: bool = False) -> None:
    """Give the call that a locked run waits on its result, and wake the run."""
    call = tx.get(t.steps, run.waiting_on)._asdict()
    result = result_of(call, vault.masker(tx, run.user_id).text(text), is_error=is_error)
    wake(tx, append_steps(tx, run.id, [result]))


def end_sleep(tx: Tx, run: Row, news: str) -> None:
    """Wake a locked run that waits on the clock. If a call of its own began the wait, `news` is the result."""
    if run.waiting_for == Wait.HEARTBEAT and run.waiting_on:
        answer_call(tx, run, news)
    else:
        wake(tx, run)
