"""Releasing estimates from every total that they were booked in."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain import clock
from remit.domain.ids import new_id
from remit.services.core import views
from remit.services.money import holds, limits
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Row, Tx

_S, _R, _W = t.steps.c, t.runs.c, t.write_offs.c
_AMOUNTS = ("cost_micros", "input_tokens", "output_tokens")
# One that was written off has no tokens left. The first condition lets the index of model calls serve.
_STANDING = (_S.metering.is_not(None), _S.metering == "estimated", _S.input_tokens + _S.output_tokens > 0)
_ESTIMATES = sa.select(_S.id, _S.run_id, _S.started_at, *(_S[name] for name in _AMOUNTS)).where(
    among(_S.run_id, "runs"), *_STANDING
)


def runs_with_estimates(tx: Tx, *where: sa.ColumnElement[bool]) -> Sequence[Row]:
    columns = sa.select(_R.id, _R.task_id, _R.goal_id, _R.limit_keys)
    return tx.all(columns.where(*where, sa.exists().where(_S.run_id == _R.id, *_STANDING)).order_by(_R.id))


def release(tx: Tx, runs: Sequence[Row], decided_by: str) -> tuple[list[Row], set[str]]:
    """Release the estimates of locked runs. Returns a record for each run, and the keys of the limits that gained."""
    above = {run.id: run.limit_keys for run in runs}
    steps = tx.all(_ESTIMATES, {"runs": list(above)})
    keys = {step.id: limits.for_month(above[step.run_id], clock.month_of(step.started_at)) for step in steps}
    by_run: defaultdict[str, list[Row]] = defaultdict(list)
    # Before the steps change: a month that opens here counts them.
    with limits.changing(tx, {key for each in keys.values() for key in each}) as ledger:
        for step in steps:
            holds.take_back(tx, ledger, step.run_id, keys[step.id], step._asdict())
            by_run[step.run_id].append(step)
        gained = set(ledger.changed)
        for limit in ledger.chain(gained):
            if limit.alerted:  # back under the mark, it may warn again
                limit.alerted = False
                limit.alerted = limit.alert_due
    tx.update_many(t.steps, [_emptied(step) for step in steps])
    records = [_record(run_id, own, decided_by) for run_id, own in by_run.items()]
    return tx.insert_all(t.write_offs, records), gained


def _emptied(step: Row) -> dict[str, Any]:
    return {"_id": step.id, "cost_micros": step.cost_micros and 0, "input_tokens": 0, "output_tokens": 0}


def _record(run_id: str, steps: Sequence[Row], decided_by: str) -> dict[str, Any]:
    return {
        "id": new_id(),
        "run_id": run_id,
        "decided_by": decided_by,
        "calls": len(steps),
        "micros": sum(step.cost_micros or 0 for step in steps),
        "tokens": sum(step.input_tokens + step.output_tokens for step in steps),
    }


def of_run(tx: Tx, run_id: str) -> list[views.WriteOff]:
    return [
        views.WriteOff.of(row) for row in tx.all(sa.select(t.write_offs).where(_W.run_id == run_id).order_by(_W.id))
    ]
