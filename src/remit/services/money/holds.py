"""Holds that no reply settled. When in doubt, it was spent, until late usage says otherwise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from remit.domain.ledger import Ledger, negated
from remit.domain.states import StepType
from remit.services.core.steps import Step, add_cost, append_steps, new_step, spend_of
from remit.services.money import limits
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_OPEN = sa.select(t.holds).where(among(t.holds.c.run_id, "runs"), t.holds.c.estimate_step_id.is_(None))
_R, _T, _L = t.runs.c, t.tasks.c, t.limits.c
_RUN, _TASK = _R.id == sa.bindparam("run"), _T.id == sa.bindparam("task")
_MICROS, _TOKENS = sa.bindparam("micros", type_=sa.BigInteger), sa.bindparam("tokens", type_=sa.BigInteger)
_RUN_SPEND = sa.select(_R.task_id, _R.cost_micros, _R.input_tokens, _R.output_tokens).where(_RUN)
_TASK_SPEND = sa.select(_T.spent_micros, _T.spent_tokens).where(_TASK)
_RUN_ESTIMATE = t.runs.update().where(_RUN).values(estimated_micros=_R.estimated_micros + _MICROS).returning(_R.task_id)
_TASK_ESTIMATE = t.tasks.update().where(_TASK).values(estimated_micros=_T.estimated_micros + _MICROS)
_LIMITS_ESTIMATE = (
    t.limits.update()
    .where(among(_L.id, "keys"))
    .values(estimated_micros=_L.estimated_micros + _MICROS, estimated_tokens=_L.estimated_tokens + _TOKENS)
)


@dataclass(frozen=True, slots=True)
class Hold:
    """The worst case of one call, kept back from every limit in `limit_keys`."""

    id: str
    limit_keys: Sequence[str]
    model: str
    micros: int | None
    input_tokens: int
    output_tokens: int
    created_at: datetime

    @classmethod
    def of(cls, row: Row) -> "Hold":
        return cls(row.id, row.limit_keys, row.model, row.micros, row.input_tokens, row.output_tokens, row.created_at)

    @property
    def amounts(self) -> tuple[int, int]:
        return self.micros or 0, self.input_tokens + self.output_tokens

    def estimate(self) -> Step:
        """The billing columns of a step that books this hold in full."""
        return {
            "model": self.model,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost_micros": self.micros,
            "metering": "estimated",
            "started_at": self.created_at,
        }


def settle(ledger: Ledger, hold: Hold, steps: Sequence[Step]) -> None:
    micros, read, written = spend_of(steps)
    ledger.book(hold.limit_keys, spent=(micros, read + written), held=negated(hold.micros, hold.amounts[1]))


def in_flight(tx: Tx, run_ids: Sequence[str]) -> set[str]:
    """Those of the runs that have a model call in flight."""
    return {row.run_id for row in tx.all(_OPEN, {"runs": run_ids})}


def book_lost(tx: Tx, run_ids: Sequence[str], why: str) -> None:
    """Book locked runs' calls in flight at their holds."""
    for row in tx.all(_OPEN, {"runs": run_ids}) if run_ids else ():
        hold = Hold.of(row)
        text = f"A call to {hold.model} was in flight when {why}. It is booked at its hold, as an estimate."
        step = new_step(StepType.ERROR, content=text, is_error=True, **hold.estimate())
        with limits.changing(tx, hold.limit_keys) as ledger:  # first: a month that opens here counts steps and holds
            settle(ledger, hold, [step])
        append_steps(tx, row.run_id, [step])
        add_spend(tx, row.run_id, *spend_of([step]))
        count_estimate(tx, row.run_id, hold.limit_keys, step)
        tx.update(t.holds, hold.id, estimate_step_id=step["id"])


def correct(tx: Tx, ledger: Ledger, hold: Hold, bill: Step) -> None:
    """Replace an estimate with the usage that arrived after the run's lease had gone."""
    row = tx.find(t.holds, hold.id)
    if row is None or row.estimate_step_id is None or bill["metering"] != "measured":
        return
    # The step, and not the hold, says what is booked: it may have been written off.
    take_back(tx, ledger, row.run_id, hold.limit_keys, tx.get(t.steps, row.estimate_step_id)._asdict())
    columns = ("input_tokens", "output_tokens", "cost_micros", "metering", "usage", "latency_ms")
    text = f"A call to {hold.model} was answered too late to be used. It is booked at its reported usage."
    tx.update(t.steps, row.estimate_step_id, content=text, **{name: bill[name] for name in columns})
    tx.execute(t.holds.delete().where(t.holds.c.id == hold.id))
    micros, read, written = spend_of([bill])
    add_spend(tx, row.run_id, micros, read, written)
    ledger.book(hold.limit_keys, spent=(micros, read + written))


def add_up(run: dict[str, Any], task: dict[str, Any] | None, micros: int | None, read: int, written: int) -> None:
    """Add spend to the columns of a run and its task, in memory."""
    run["cost_micros"] = add_cost(run["cost_micros"], micros)
    run["input_tokens"] += read
    run["output_tokens"] += written
    if task:
        task["spent_micros"] += micros or 0
        task["spent_tokens"] += read + written


def add_spend(tx: Tx, run_id: str, micros: int | None, read: int, written: int) -> None:
    """Add to the totals of a locked run and its task."""
    run = tx.execute(_RUN_SPEND, {"run": run_id}).one()._asdict()
    task_id = run.pop("task_id")
    task = tx.execute(_TASK_SPEND, {"task": task_id}).one()._asdict() if task_id else None
    add_up(run, task, micros, read, written)
    tx.update(t.runs, run_id, **run)
    if task:
        tx.update(t.tasks, task_id, **task)


def count_estimate(tx: Tx, run_id: str, limit_keys: Sequence[str], step: Mapping[str, Any], sign: int = 1) -> None:
    """Add an estimated step to the estimated part of its locked run, task and limits, or with -1 take it out.

    Estimates are rare, so they have statements of their own and add nothing to a turn's.
    """
    micros, tokens = sign * (step["cost_micros"] or 0), sign * (step["input_tokens"] + step["output_tokens"])
    if task_id := tx.scalar(_RUN_ESTIMATE, {"run": run_id, "micros": micros}):
        tx.execute(_TASK_ESTIMATE, {"task": task_id, "micros": micros})
    tx.execute(_LIMITS_ESTIMATE, {"keys": limit_keys, "micros": micros, "tokens": tokens})


def take_back(tx: Tx, ledger: Ledger, run_id: str, limit_keys: Sequence[str], step: Mapping[str, Any]) -> None:
    """Take an estimated step out of every total. The caller rewrites the step."""
    micros, read, written = step["cost_micros"] or 0, step["input_tokens"], step["output_tokens"]
    add_spend(tx, run_id, -micros, -read, -written)
    count_estimate(tx, run_id, limit_keys, step, -1)
    ledger.book(limit_keys, spent=negated(step["cost_micros"], read + written))
