"""Holds that no reply settled. When in doubt, it was spent, until late usage says otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from remit.domain.ledger import Ledger
from remit.domain.states import StepType
from remit.services.core.steps import Step, add_cost, append_steps, new_step, spend_of
from remit.services.money import limits
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_OPEN = sa.select(t.holds).where(among(t.holds.c.run_id, "runs"), t.holds.c.estimate_step_id.is_(None))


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
    held_micros, held_tokens = hold.amounts
    ledger.book(hold.limit_keys, spent=(micros or 0, read + written), held=(-held_micros, -held_tokens))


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
        tx.update(t.holds, hold.id, estimate_step_id=step["id"])


def correct(tx: Tx, ledger: Ledger, hold: Hold, bill: Step) -> None:
    """Replace an estimate with the usage that arrived after the run's lease had gone."""
    row = tx.find(t.holds, hold.id)
    if row is None or row.estimate_step_id is None or bill["metering"] != "measured":
        return
    columns = ("input_tokens", "output_tokens", "cost_micros", "metering", "usage", "latency_ms")
    text = f"A call to {hold.model} was answered too late to be used. It is booked at its reported usage."
    tx.update(t.steps, row.estimate_step_id, content=text, **{name: bill[name] for name in columns})
    tx.execute(t.holds.delete().where(t.holds.c.id == hold.id))
    micros = (bill["cost_micros"] or 0) - (hold.micros or 0)
    read, written = bill["input_tokens"] - hold.input_tokens, bill["output_tokens"] - hold.output_tokens
    add_spend(tx, row.run_id, micros, read, written)
    ledger.book(hold.limit_keys, spent=(micros, read + written))


def add_spend(tx: Tx, run_id: str, micros: int | None, read: int, written: int) -> None:
    """Add to the totals of a locked run and its task."""
    run = tx.get(t.runs, run_id)
    cost = add_cost(run.cost_micros, micros)
    tx.update(
        t.runs,
        run_id,
        cost_micros=cost,
        input_tokens=run.input_tokens + read,
        output_tokens=run.output_tokens + written,
    )
    if run.task_id:
        task = tx.get(t.tasks, run.task_id)
        spent = {"spent_micros": task.spent_micros + (micros or 0), "spent_tokens": task.spent_tokens + read + written}
        tx.update(t.tasks, task.id, **spent)
