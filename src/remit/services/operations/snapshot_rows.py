"""Which snapshots the rows name, for those who back up, prune or check the stores."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from remit.domain.states import ChangeState, Role, RunStatus
from remit.services.core import workspaces
from remit.services.workflow import applies
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_W, _R, _T = t.workspaces.c, t.runs.c, t.tasks.c


@dataclass
class Named:
    """A workspace that isn't pruned, with all that it and its tasks, runs and steps name."""

    workspace: Row
    ended_at: datetime | None  # None while it or a run of it may still move
    roots: set[str] = field(default_factory=set)
    run_ids: set[str] = field(default_factory=set)
    is_at_work: bool = False

    @property
    def label(self) -> str:
        return str(self.workspace.id).replace(":", " ").capitalize()

    @property
    def is_unapplied(self) -> bool:
        """Whether the store holds work that the folder doesn't, and that nobody has turned down."""
        return applies.is_behind(self.workspace) and self.workspace.state != ChangeState.UNDONE

    def add(self, *ids: str | None) -> None:
        self.roots.update(filter(None, ids))


def by_store(tx: Tx) -> dict[tuple[str, str], list[Named]]:
    """By user and folder. It is a read of one moment."""
    tx.snapshot()
    owners = t.workspaces.outerjoin(t.goals, t.goals.c.id == _W.goal_id).outerjoin(t.runs, _R.id == _W.run_id)
    ended = sa.func.coalesce(t.goals.c.completed_at, _R.finished_at).label("ended_at")
    query = sa.select(t.workspaces, ended).select_from(owners).where(_W.pruned_at.is_(None))
    found = {row.id: Named(row, row.ended_at) for row in tx.all(query.order_by(_W.created_at))}
    if found:
        _add_parts(tx, found)
    stores = defaultdict(list)
    for named in found.values():
        row = named.workspace
        named.add(row.manifest, row.base_tree, row.head_tree, row.applied_tree)
        named.add(*(entry[1] for entry in row.accepted_json.values() if entry))
        stores[row.owner_user_id, row.folder].append(named)
    return stores


def _add_parts(tx: Tx, found: dict[str, Named]) -> None:
    trees = sa.select(_T.goal_id, _T.base_tree, _T.head_tree, _T.checked_tree)
    for goal_id, *ids in tx.all(trees.where(_T.goal_id.in_(sa.select(_W.goal_id).where(_W.pruned_at.is_(None))))):
        found[workspaces.goal_key(goal_id)].add(*ids)
    with_files = _R.workspace.is_not(None) | (_R.role == Role.APPLY.value)
    applied: Any = _R.config["workspace"].as_string().label("applied")
    columns = (_R.id, _R.goal_id, _R.status, _R.finished_at, _R.base_tree, _R.head_tree, applied)
    of_run = {}
    for run in tx.all(sa.select(*columns).where(with_files)):
        if named := found.get(run.applied or workspaces.key_of(run)):
            of_run[run.id] = named
            named.add(run.base_tree, run.head_tree)
            named.run_ids.add(run.id)
            named.is_at_work |= run.status == RunStatus.RUNNING
            named.ended_at = named.ended_at and run.finished_at and max(named.ended_at, run.finished_at)
    tree = t.steps.c.extra["tree"].as_string()  # where a fork may start
    unpruned = sa.select(_R.id).where(_R.head_tree.is_not(None), _R.pruned_at.is_(None))
    for run_id, at_step in tx.all(
        sa.select(t.steps.c.run_id, tree).where(t.steps.c.run_id.in_(unpruned), tree.is_not(None))
    ):
        if run_id in of_run:
            of_run[run_id].add(at_step)
