"""The turn writes of many runs, in one transaction and a fixed number of statements."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from remit.domain import clock
from remit.domain.ledger import Ask, Ledger, Refusal
from remit.domain.states import RunStatus
from remit.services.core import vault
from remit.services.core.actors import Lease
from remit.services.core.steps import Step, spend_of
from remit.services.money import holds, limits
from remit.services.money.holds import Hold
from remit.store import bulk
from remit.store import tables as t
from remit.store.transaction import Tx

_TOTALS = ("step_count", "model_calls", "input_tokens", "output_tokens", "cost_micros", "started_step_id")
_DELETE_HOLDS = t.holds.delete().where(bulk.among(t.holds.c.id, "ids"))


@dataclass(frozen=True, slots=True)
class HoldRequest:
    id: str
    limit_keys: Sequence[str]
    ask: Ask


@dataclass(slots=True)
class Write:
    lease: Lease
    steps: Sequence[Step] = ()
    settle: Hold | None = None  # at the usage on the first of `steps`
    hold: HoldRequest | None = None
    started: str | None = None  # a call that is about to have an effect
    answer: str | None = None  # ends a run that has no task
    tool_schemas: list[dict[str, Any]] | None = None
    repeated: bool = False  # an earlier try may have committed, though its connection broke


@dataclass(slots=True)
class Outcome:
    lost: bool = False
    attention: bool = False  # the steps are stored, but nothing was held, started or ended
    hold: Hold | None = None
    refusal: Refusal | None = None
    alerts: list[str] = field(default_factory=list)  # limits that have passed 80%


def commit(tx: Tx, writes: Sequence[Write]) -> list[Outcome]:
    batch = _Batch(tx, writes)
    pairs = [(batch.not_yet_done(write), Outcome()) for write in writes]
    # Settle first, so that what comes back is there for this batch's holds.
    for write, outcome in pairs:
        batch.record(write, outcome)
    for write, outcome in pairs:
        if write.hold and not outcome.lost:
            batch.admit(write, write.hold, outcome)
    batch.flush()
    for write, outcome in pairs:
        if outcome.lost and write.settle:
            holds.correct(tx, batch.ledger, write.settle, write.steps[0])
    limits.save(tx, batch.ledger)
    return [outcome for _, outcome in pairs]


class _Batch:
    def __init__(self, tx: Tx, writes: Sequence[Write]) -> None:
        self.tx = tx
        self.month = clock.month_of(tx.now)
        billed = {write.lease.task_id for write in writes if write.settle and write.lease.task_id}
        self.tasks = {
            task_id: {"_id": task_id, "spent_micros": micros, "spent_tokens": tokens}
            for task_id, micros, tokens in tx.lock_all(t.tasks, billed, "id", "spent_micros", "spent_tokens")
        }
        rows = tx.lock_all(t.runs, {w.lease.run_id for w in writes}, "id", "status", "fence", "attention", *_TOTALS)
        self.leases = {row[0]: (row[2], row[3]) for row in rows if row[1] == RunStatus.RUNNING}
        self.runs = {row[0]: dict(zip(_TOTALS, row[4:], strict=True), _id=row[0], recoveries=0) for row in rows}
        keys = {key for write in writes if write.settle for key in write.settle.limit_keys}
        keys.update(limits.for_month({key for w in writes if w.hold for key in w.hold.limit_keys}, self.month))
        self.ledger: Ledger = limits.load(tx, keys)
        self.changed: set[str] = set()
        self.steps: list[Step] = []
        self.settled: list[str] = []
        self.held: list[dict[str, Any]] = []

    def not_yet_done(self, write: Write) -> Write:
        if write.repeated and write.steps and self.tx.find(t.steps, write.steps[0]["id"]):
            return replace(write, steps=(), settle=None)
        return write

    def record(self, write: Write, outcome: Outcome) -> None:
        run_id = write.lease.run_id
        fence, outcome.attention = self.leases.get(run_id, (None, False))
        if fence != write.lease.fence:
            outcome.lost = True
            return
        if outcome.attention and not write.settle:
            self._mask_again(write)
        run = self.runs[run_id]
        for step in write.steps:
            step["run_id"], step["step_index"] = run_id, run["step_count"]
            run["step_count"] += 1
            run["model_calls"] = max(run["model_calls"], step["turn"] or 0)
            self.steps.append(step)
            self.changed.add(run_id)
        if write.settle:
            self._settle(write, write.settle, outcome)
        if write.tool_schemas is not None:
            self._change(run_id, tool_schemas=write.tool_schemas)
        if write.started and not outcome.attention:
            self._change(run_id, started_step_id=write.started)
        if write.answer is not None and not outcome.attention:
            ending = {"status": RunStatus.SUCCEEDED.value, "final_answer": write.answer, "finished_at": self.tx.now}
            self._change(run_id, lease_expires_at=None, worker=None, deadline_at=None, **ending)

    def _mask_again(self, write: Write) -> None:
        """What changed may be a new secret, which the run didn't know of when it made these steps."""
        masker = self.tx.once(vault.masker, self.tx.get(t.runs, write.lease.run_id).user_id)
        for step in write.steps:
            step.update({name: masker.value(step[name]) for name in ("content", "tool_output")})

    def _change(self, run_id: str, **values: Any) -> None:
        self.runs[run_id].update(values)
        self.changed.add(run_id)

    def _settle(self, write: Write, hold: Hold, outcome: Outcome) -> None:
        lease = write.lease
        holds.add_up(self.runs[lease.run_id], self.tasks.get(lease.task_id), *spend_of(write.steps))
        if write.steps[0]["metering"] == "estimated":
            holds.count_estimate(self.tx, lease.run_id, hold.limit_keys, write.steps[0])
        holds.settle(self.ledger, hold, write.steps)
        self.settled.append(hold.id)
        outcome.alerts = [limit.key for limit in self.ledger.chain(hold.limit_keys) if limit.alert_due]

    def admit(self, write: Write, request: HoldRequest, outcome: Outcome) -> None:
        if write.repeated and (row := self.tx.find(t.holds, request.id)):
            outcome.hold, outcome.attention = Hold.of(row), False
            return
        if outcome.attention:
            return
        ask, keys = request.ask, limits.for_month(request.limit_keys, self.month)
        output = self.ledger.admit(keys, ask)
        if isinstance(output, Refusal):
            outcome.refusal = output
            return
        hold = Hold(
            request.id, keys, ask.model, ask.worst(output)[0], ask.input_tokens, output * ask.choices, self.tx.now
        )
        outcome.hold = hold
        self.held.append({"run_id": write.lease.run_id, **{name: getattr(hold, name) for name in Hold.__slots__}})

    def flush(self) -> None:
        tx = self.tx
        tx.insert_many(t.steps, self.steps)
        tx.insert_many(t.holds, self.held)
        if self.settled:
            tx.execute(_DELETE_HOLDS, {"ids": self.settled})
        tx.update_many(t.tasks, list(self.tasks.values()))
        tx.update_many(t.runs, [self.runs[run_id] for run_id in self.changed])
