"""Writing off the estimates of a goal or a run, as it is resumed."""

from collections.abc import Callable
from typing import TypeVar

import sqlalchemy as sa
from pydantic import Field

from remit.domain.errors import Forbidden
from remit.domain.ids import as_serial, is_uuid
from remit.domain.specs import Budgeted
from remit.domain.states import LIVE_GOAL, LIVE_RUN, Wait
from remit.services.core import access, messages, views
from remit.services.core.actors import Actor
from remit.services.money import write_offs
from remit.services.operations import goals, runs
from remit.services.queue import heartbeats
from remit.services.queue.waiting import wake_all
from remit.store import tables as t
from remit.store.transaction import Row, Tx

R = TypeVar("R")
Ref = TypeVar("Ref")
_R, _L = t.runs.c, t.limits.c


class Resumption(Budgeted):
    write_off: bool = Field(False, description="First release its estimates, once you have seen the provider's bill.")


class Released(views.WriteOff):
    """All that one write-off released, and whose work it was."""

    owner: str


def of_goal(tx: Tx, actor: Actor, ref: int | str) -> Released:
    """It may have finished: its estimates still count against the month."""
    actor.require_person("write off estimates")
    goal = tx.find(t.goals, as_serial(ref))
    if goal is None or not _may_step_in(tx, actor, goal.owner_user_id):
        goal = access.goal(tx, actor, ref, "own")
    return of_runs(tx, actor, goal.owner_user_id, _R.goal_id == goal.id, goal_id=goal.id)


def of_run(tx: Tx, actor: Actor, run_id: str) -> Released:
    actor.require_person("write off estimates")
    run = tx.find(t.runs, run_id) if is_uuid(run_id) else None
    if run is None or not _may_step_in(tx, actor, run.user_id):
        run = access.run(tx, actor, run_id, "own")
    return of_runs(tx, actor, run.user_id, _R.id == run.id, goal_id=run.goal_id, run_id=run.id)


def _has_monthly_limit(tx: Tx, user_id: str) -> bool:
    """Only an admin sets a user's. An agent's is set by its owner, who could as well lift it."""
    return tx.exists(_L.id == f"user:{user_id}", _L.cap_micros.is_not(None) | _L.cap_tokens.is_not(None))


def _may_step_in(tx: Tx, actor: Actor, owner_id: str) -> bool:
    """An admin can't otherwise reach another user's work, and may here only because that user can't."""
    return actor.is_admin and _has_monthly_limit(tx, owner_id)


def of_runs(
    tx: Tx,
    actor: Actor,
    owner_id: str,
    which: sa.ColumnElement[bool],
    goal_id: int | None = None,
    run_id: str | None = None,
) -> Released:
    """For a caller that has already checked access."""
    tx.lock(t.goals, [goal_id])
    found = write_offs.runs_with_estimates(tx, which)
    if found and not actor.is_admin and _has_monthly_limit(tx, owner_id):
        raise Forbidden(
            "These estimates count against a monthly limit that an admin set, so only an admin can write them off. "
            "Ask one to resume this with --write-off. Nothing was changed.",
            code="admin_only",
        )
    tx.lock(t.tasks, (run.task_id for run in found))
    tx.lock(t.runs, (run.id for run in found))
    decided_by = tx.get(t.users, actor.user_id).email
    records, gained = write_offs.release(tx, found, decided_by)
    sums = {name: sum(getattr(record, name) for record in records) for name in ("calls", "micros", "tokens")}
    released = Released.of(sums, decided_by=decided_by, created_at=tx.now, owner=tx.get(t.users, owner_id).email)
    if records:
        for run in filter(_has_wakes, found):
            heartbeats.keep_to_one_wake(tx, tx.get(t.runs, run.id))
        text, channel = f"{decided_by} wrote off {released.amount}.", messages.channel_of(tx, goal_id)
        messages.post(tx, owner_id, channel, "budget.written_off", text, run_id=run_id, sender=actor)
        messages.notify(tx, owner_id, "budget.written_off", text, run_id=run_id, goal_id=goal_id)
        months = [key for key in gained if "@" in key]  # other work may wait on these
        wake_all(tx, _R.waiting_for == Wait.BUDGET.value, _R.waiting_on.in_(months))
    return released


def _has_wakes(run: Row) -> bool:
    """A task's run has a limit of its own only for its heartbeat."""
    return bool(run.task_id and run.limit_keys[0] == f"run:{run.id}")


def and_resume(
    tx: Tx,
    actor: Actor,
    write_off: Callable[[Tx, Actor, Ref], Released],
    resume: Callable[[Tx, Actor, Ref, Budgeted], R],
    ref: Ref,
    budget: Budgeted,
) -> tuple[Released, R | None]:
    """Both or neither. An admin who writes off another user's work neither resumes it nor sees it."""
    released = write_off(tx, actor, ref)
    if released.owner == released.decided_by:
        return released, resume(tx, actor, ref, budget)
    if budget.budget is not None or budget.budget_tokens is not None:
        raise Forbidden(f"Only {released.owner} can change its budget. Write off without one.", code="owner_only")
    return released, None


def preceding(
    resume: Callable[[Tx, Actor, Ref, Budgeted], R], write_off: Callable[[Tx, Actor, Ref], Released], wanted: bool
) -> Callable[[Tx, Actor, Ref, Budgeted], R]:
    """`resume`, with a write-off first if one is wanted, for a caller that needn't be told the amount."""

    def both(tx: Tx, actor: Actor, ref: Ref, budget: Budgeted) -> R:
        write_off(tx, actor, ref)
        return resume(tx, actor, ref, budget)

    return both if wanted else resume


def resume_goal_if_live(tx: Tx, actor: Actor, ref: int | str, budget: Budgeted) -> views.Goal:
    is_live = access.goal(tx, actor, ref).status in LIVE_GOAL
    return goals.resume(tx, actor, ref, budget) if is_live else goals.get(tx, actor, ref)


def resume_run_if_live(tx: Tx, actor: Actor, run_id: str, budget: Budgeted) -> views.Run:
    is_live = access.run(tx, actor, run_id).status in LIVE_RUN
    return runs.resume(tx, actor, run_id, budget) if is_live else runs.get(tx, actor, run_id)


def resume_goal(tx: Tx, actor: Actor, ref: int | str, spec: Resumption | None) -> views.Goal | Released:
    if not (spec and spec.write_off):
        return goals.resume(tx, actor, ref, spec)
    released, goal = and_resume(tx, actor, of_goal, resume_goal_if_live, ref, spec)
    return goal or released


def resume_run(tx: Tx, actor: Actor, run_id: str, spec: Resumption | None) -> views.Run | Released:
    if not (spec and spec.write_off):
        return runs.resume(tx, actor, run_id, spec)
    released, run = and_resume(tx, actor, of_run, resume_run_if_live, run_id, spec)
    return run or released
