"""What happens when a limit is nearly used, and when a call can't fit at all."""

from remit.domain import clock
from remit.domain.ids import short_id
from remit.domain.ledger import UNPRICED, Ask, Refusal
from remit.domain.money import Caps, dollars
from remit.domain.states import GoalStatus, Role, TaskStatus, Wait
from remit.providers.catalog import unpriced_message
from remit.services.core import messages
from remit.services.core.actors import Lease
from remit.services.core.leases import leased
from remit.services.money import limits
from remit.services.queue import heartbeats
from remit.services.queue.waiting import park
from remit.services.workflow import goal_control, run_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def _used(limit: Row) -> str:
    parts = [f"{dollars(limit.spent_micros)} of {dollars(limit.cap_micros)}"] if limit.cap_micros is not None else []
    parts += [f"{limit.spent_tokens:,} of {limit.cap_tokens:,} tokens"] if limit.cap_tokens is not None else []
    if limit.spent_unpriced:
        parts.append(f"{limit.spent_unpriced:,} of {limit.cap_unpriced:,} tokens for free or unpriced models")
    return " and ".join(parts)


def _estimates(limit: Row) -> str:
    amount = Caps(limit.estimated_micros) if limit.estimated_micros else Caps(None, limit.estimated_tokens)
    return f" Of that, {amount} is an estimate, for calls whose usage never came." if limit.estimated_tokens else ""


def _write_off_advice(limit: Row) -> str:
    if not limit.estimated_tokens:
        return ""
    scope, _, name = limit.id.partition(":")
    how = {
        "run": f"`remit runs resume {short_id(name)} --write-off`",
        "goal": f"`remit goals resume {name} --write-off`",
        "eval": f"`remit evals resume {name} --write-off`",
        "task": "`remit goals resume --write-off` on its goal",
    }.get(scope, "`resume --write-off` on the goals and runs that made those calls")
    who = "an admin" if scope == "user" else "you"
    return f" If the provider's bill doesn't show it, {who} can release it with {how}."


def tell(tx: Tx, run: Row, name: str, text: str) -> None:
    messages.post(tx, run.user_id, messages.channel_of(tx, run.goal_id), name, text, run_id=run.id, task_id=run.task_id)
    messages.notify(tx, run.user_id, name, text, run_id=run.id, goal_id=run.goal_id)


def alert(tx: Tx, lease: Lease, keys: list[str]) -> None:
    """Say, once, that these limits have passed 80%."""
    tx.lock_all(t.goals, [lease.goal_id] if lease.goal_id else [], "id")
    unsaid = t.limits.update().where(t.limits.c.id.in_(keys), ~t.limits.c.alerted).values(alerted=True)
    for limit in tx.all(unsaid.returning(t.limits)):
        text = f"The budget of {limits.describe(limit.id)} is over 80% used: {_used(limit)}.{_estimates(limit)}"
        tell(tx, tx.get(t.runs, lease.run_id), "budget.warning", text)


def explain(tx: Tx, refusal: Refusal, ask: Ask) -> str:
    if refusal.why == "unpriced":
        return unpriced_message(ask.model)
    micros, tokens = ask.worst(ask.floor)
    in_tokens = refusal.caps.tokens is not None or refusal.unit == UNPRICED
    need = Caps(None if refusal.caps.micros is None else micros, tokens if in_tokens else None)
    others = ", and the rest is earmarked for other tasks" if refusal.why == "earmarked" else ""
    limit = tx.get(t.limits, refusal.key)
    return (
        f"The budget of {limits.describe(refusal.key)} can't hold the next call, which may take {need}: "
        f"{_used(limit)} is spent{others}.{_estimates(limit)}{_write_off_advice(limit)}"
    )


def run_out(tx: Tx, lease: Lease, ask: Ask) -> str | None:
    """Stop the run at the limit that can't hold `ask`, and return why. None if there is room after all."""
    run = leased(tx, lease)
    month = clock.month_of(tx.now)
    keys = limits.for_month(run.limit_keys, month)
    refusal = limits.load(tx, keys).admit(keys, ask)  # under the locks, so that a raise can't slip past the wait
    if not isinstance(refusal, Refusal) or refusal.why == "busy":
        return None
    reason = explain(tx, refusal, ask)
    summing_up = run.role == Role.PLAN and tx.get(t.tasks, run.task_id).status == TaskStatus.DONE
    never_began = refusal.why == "unpriced" and not (run.model_calls or run.goal_id)  # so no work is lost
    if never_began or summing_up:  # finished work doesn't wait for the money to describe it
        run_end.fail(tx, run, reason, for_good=True)
    elif heartbeats.wake_is_spent(tx, run, refusal.key):
        heartbeats.sleep(tx, run)
    else:
        _wait(tx, run, refusal, reason, clock.month_bounds(month)[1].timestamp() if "@" in refusal.key else None)
    return reason


def _wait(tx: Tx, run: Row, refusal: Refusal, reason: str, wake_at: float | None) -> None:
    first = not tx.exists(t.runs.c.status == "waiting", t.runs.c.waiting_on == refusal.key)
    park(tx, run, Wait.BUDGET, reason, on=refusal.key, wake_at=wake_at)
    if first:
        tell(tx, run, "budget.exhausted", reason)
    if refusal.key.startswith("goal:") and refusal.why == "spent":
        goal = tx.get(t.goals, run.goal_id)
        if goal.status != GoalStatus.STUCK:
            goal_control.pause_locked(tx, goal, reason)
