"""Locking a run, proving that a lease on it still holds, and which runs a worker takes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from remit.domain.errors import LeaseLost
from remit.domain.states import RunStatus
from remit.services.core.actors import Actor, Lease
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def lock_run(tx: Tx, run_id: str, task_id: int | None, goal_id: int | None) -> Row:
    tx.lock(t.goals, [goal_id])
    tx.lock(t.tasks, [task_id])
    found = tx.find(t.runs, run_id, lock=True)
    if found is None:
        raise LeaseLost(run_id)
    return found


def leased(tx: Tx, lease: Lease) -> Row:
    """Lock the run, with its goal and task, if the lease still holds."""
    return all_leased(tx, [lease])[0]


def all_leased(tx: Tx, leases: Sequence[Lease]) -> list[Row]:
    tx.lock(t.goals, (lease.goal_id for lease in leases))
    tx.lock(t.tasks, (lease.task_id for lease in leases))
    found = {row.id: row for row in tx.lock_all(t.runs, [lease.run_id for lease in leases])}
    for lease in leases:
        row = found.get(lease.run_id)
        if row is None or row.status != RunStatus.RUNNING or row.fence != lease.fence:
            raise LeaseLost(lease.run_id)
    return [found[lease.run_id] for lease in leases]


def lease_of(found: Row) -> Lease:
    return Lease(found.id, found.fence, found.task_id, found.goal_id)


def actor_of(found: Row) -> Actor:
    """A run, acting for itself."""
    return Actor(found.user_id, agent_id=found.agent_id, run_id=found.id)


@dataclass
class Scope:
    """The runs that a worker takes: all of them, or those of some runs and goals."""

    everything: bool = False
    run_ids: set[str] = field(default_factory=set)
    goal_ids: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, refs: Collection[str | int]) -> "Scope":
        """Of runs by their ids, which are text, and goals by theirs, which are numbers."""
        return cls(False, {r for r in refs if isinstance(r, str)}, {r for r in refs if isinstance(r, int)})

    def refs(self) -> list[str | int]:
        return [*self.run_ids, *self.goal_ids]

    def copy(self) -> "Scope":
        return Scope(self.everything, set(self.run_ids), set(self.goal_ids))

    def params(self) -> dict[str, Any]:
        """For a statement built with `within`."""
        return {"runs": list(self.run_ids), "goals": list(self.goal_ids)}

    def covers(self, lease: Lease) -> bool:
        return self.everything or lease.run_id in self.run_ids or lease.goal_id in self.goal_ids

    def __bool__(self) -> bool:
        return bool(self.everything or self.run_ids or self.goal_ids)
