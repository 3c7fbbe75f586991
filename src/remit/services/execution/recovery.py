"""What the clock decides: lapsed leases, deadlines and timers. Each is safe to repeat, from any worker."""

from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from remit.domain.states import LIVE_GOAL, LIVE_RUN, RunStatus
from remit.services.core import workspaces
from remit.services.core.actors import Lease
from remit.services.core.leases import lock_run
from remit.services.execution.program_runs import EXEC
from remit.services.queue.transitions import move_run
from remit.services.queue.waiting import end_sleep
from remit.services.workflow import applies, goal_control, run_end
from remit.store import tables as t
from remit.store.bulk import without_index
from remit.store.transaction import Tx
from remit.store.types import db_now

Chore = Callable[[Tx], None]
MAX_RECOVERIES = 25  # crashes in a row with no step between: the run itself is the likely cause
_R = t.runs.c
_RUN = sa.select(_R.id, _R.fence, _R.task_id, _R.goal_id)
_BATCH = 1000
_LAPSED = _RUN.where(_R.status == RunStatus.RUNNING.value, _R.lease_expires_at < db_now()).limit(_BATCH)
_LATE = _RUN.where(_R.deadline_at < db_now()).limit(_BATCH)
_RINGING = _RUN.where(_R.wake_at <= sa.bindparam("now"), without_index(_R.status) == RunStatus.WAITING.value).limit(
    _BATCH
)
_LATE_GOALS = sa.select(t.goals.c.id).where(t.goals.c.deadline_at < db_now()).limit(_BATCH)


def lapsed(tx: Tx) -> set[Lease]:
    """The leases to `expire`."""
    return {Lease(*row) for row in tx.all(_LAPSED)}


def due(tx: Tx) -> list[Chore]:
    """Deadlines and timers. Each chore then gets a transaction of its own, and looks again under the lock."""

    def each(action: Callable[..., None], query: sa.Executable) -> list[Chore]:
        found = [Lease(*row) for row in tx.all(query, {"now": tx.now.timestamp()})]
        return [partial(action, lease=lease) for lease in found]

    chores = each(time_out, _LATE) + each(ring, _RINGING)
    return chores + [partial(time_out_goal, goal_id=goal_id) for goal_id in tx.column(_LATE_GOALS)]


def expire(tx: Tx, lease: Lease) -> None:
    run = lock_run(tx, lease.run_id, lease.task_id, lease.goal_id)
    if run.status != RunStatus.RUNNING or run.lease_expires_at >= tx.db_time():
        return
    if run.harness == "external":
        run_end.fail(tx, run, "Its claim was not renewed in time.", counts=False)
    elif run.harness == EXEC:  # other programs go back in line, where a worker sees whether they had started
        run_end.fail(tx, run, "Its worker died while the program ran: outcome unknown.")
    elif run.recoveries >= MAX_RECOVERIES:
        why = f"Its worker died {MAX_RECOVERIES} times at the same step."
        if not applies.leave_to_owner(tx, run, why):
            run_end.fail(tx, run, why)
    else:
        move_run(tx, run, RunStatus.PENDING, "its worker went silent", recoveries=run.recoveries + 1)


def time_out(tx: Tx, lease: Lease) -> None:
    run = lock_run(tx, lease.run_id, lease.task_id, lease.goal_id)
    if run.status in LIVE_RUN:
        run_end.fail(tx, run, "It timed out. Give it a longer --timeout.")


def time_out_goal(tx: Tx, goal_id: int) -> None:
    goal = tx.get(t.goals, goal_id, lock=True)
    if goal.status in LIVE_GOAL and not applies.has_begun(workspaces.of_goal(tx, goal.id)):
        goal_control.stop(tx, goal, "It timed out. Give it a longer --timeout.")


def ring(tx: Tx, lease: Lease) -> None:
    """A heartbeat's tick, or a new month for a monthly limit."""
    run = lock_run(tx, lease.run_id, lease.task_id, lease.goal_id)
    if run.status == RunStatus.WAITING and run.fence == lease.fence:
        end_sleep(tx, run, f"The heartbeat ticked, at {tx.now:%Y-%m-%d %H:%M:%S} UTC.")
