"""Heartbeats: waking a task's run on a timer, with each wake capped in dollars."""

from typing import Any

from remit.domain.ids import new_id
from remit.domain.money import Caps, parse_dollars
from remit.domain.states import Role, Wait
from remit.services.money import limits
from remit.services.queue.waiting import park
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def _for_role(task: Row, role: str) -> dict[str, Any]:
    """The heartbeat, if it is about runs in this role."""
    heartbeat: dict[str, Any] = task.heartbeat_config_json or {}
    about = Role.REVIEW if heartbeat.get("source") == "verification_requested" else Role.WORK
    return heartbeat if role == about else {}


def _wake_cap(heartbeat: dict[str, Any]) -> int | None:
    return parse_dollars(heartbeat["max_budget"]) if heartbeat.get("max_budget") else None


def first_wake(tx: Tx, goal: Row, task: Row, role: Role) -> dict[str, Any]:
    """The further columns of a new run for the task."""
    heartbeat = _for_role(task, role)
    columns: dict[str, Any] = {}
    if (cap := _wake_cap(heartbeat)) is not None:
        columns["id"] = new_id()
        columns["limit_keys"] = [f"run:{columns['id']}", *task.limit_keys]
        limits.create(tx, goal.owner_user_id, columns["limit_keys"][0], Caps(cap))
    if interval := heartbeat.get("interval_sec"):
        columns["config"] = {"interval_sec": interval}
        if task.failures and role == Role.WORK:  # a rejected attempt is tried again at the next tick, not at once
            columns |= {"status": "waiting", "waiting_for": Wait.HEARTBEAT.value, **_next_tick(tx, interval)}
    return columns


def _next_tick(tx: Tx, interval: float) -> dict[str, Any]:
    # Counted from now, so that ticks missed while paused or stopped collapse into one.
    return {"wake_at": tx.now.timestamp() + interval, "reason": f"It wakes every {interval:g} s, or on a message."}


def sleep(tx: Tx, run: Row, call_id: str | None = None) -> None:
    """Park a run until its next tick, with a fresh allowance for the wake after."""
    park(tx, run, Wait.HEARTBEAT, on=call_id, **_next_tick(tx, run.config["interval_sec"]))
    cap = _wake_cap(_for_role(tx.get(t.tasks, run.task_id), run.role))
    if cap is not None:
        limit = tx.get(t.limits, f"run:{run.id}", lock=True)
        tx.update(t.limits, limit.id, cap_micros=limit.spent_micros + cap, alerted=True)


def keep_to_one_wake(tx: Tx, run: Row) -> None:
    """After a write-off: what earlier wakes got back is not this wake's to spend."""
    cap, limit = _wake_cap(_for_role(tx.get(t.tasks, run.task_id), run.role)), tx.get(t.limits, f"run:{run.id}")
    if cap is not None and limit.cap_micros is not None and "interval_sec" in run.config:
        tx.update(t.limits, limit.id, cap_micros=min(limit.cap_micros, limit.spent_micros + cap), alerted=True)


def wake_is_spent(tx: Tx, run: Row, key: str) -> bool:
    """Whether `key` is this wake's allowance, and a new one would be larger than what is left."""
    if key != f"run:{run.id}" or "interval_sec" not in run.config:
        return False
    limit = tx.get(t.limits, key)
    cap = _wake_cap(_for_role(tx.get(t.tasks, run.task_id), run.role))
    return cap is not None and limit.cap_micros is not None and limit.cap_micros - limit.spent_micros < cap
