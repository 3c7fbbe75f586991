"""Reading tasks as users see them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from remit.domain.states import ENDED_BADLY, TaskStatus
from remit.services.core import views
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_T, _D = t.tasks.c, t.task_deps.c
_ASSIGNEE, _REQUIRED = t.agents.alias("assignee"), t.agents.alias("required")


@cache
def select() -> sa.Select[*tuple[Any, ...]]:
    return (
        sa.select(t.tasks, _ASSIGNEE.c.name.label("assignee"), _REQUIRED.c.name.label("agent"))
        .outerjoin(_ASSIGNEE, _ASSIGNEE.c.id == _T.assignee_agent_id)
        .outerjoin(_REQUIRED, _REQUIRED.c.id == _T.required_agent_id)
    )


def derive(tx: Tx, rows: Sequence[Row], among: sa.ColumnElement[bool] | None = None) -> list[dict[str, Any]]:
    """For each row of `select`, the fields of a task that aren't its columns. `among` covers the rows, if many."""
    ids = [row.id for row in rows] if among is None else sa.select(_T.id).where(among).correlate(None)
    after, blocked = defaultdict(list), {}
    edges = sa.select(_D.task_id, _T.id, _T.key, _T.status, _T.parent_task_id).join(t.tasks, _T.id == _D.after_id)
    telling = sa.or_(_T.parent_task_id != _D.task_id, _T.status.in_(ENDED_BADLY))  # a group has an edge to each child
    for task_id, other_id, key, status, parent_id in tx.all(edges.where(_D.task_id.in_(ids), telling)):
        if parent_id != task_id:
            after[task_id].append(other_id)
        if status in ENDED_BADLY:
            blocked[task_id] = f"It needs {key} (task {other_id}), which is {status}. Retry that task, or cancel this."
    waiting = sa.select(t.runs.c.task_id, t.runs.c.reason).where(t.runs.c.status.in_(("waiting", "pending")))
    waits = {row.task_id: row.reason for row in tx.all(waiting.where(t.runs.c.task_id.in_(ids)))}
    return [
        {
            "parent_task_id": row.parent_task_id if row.depth > 1 else None,
            "after": after[row.id],
            "changes": row.changes_json or [],
            "verifier": (row.verifier_config_json or {}).get("kind", "auto"),
            "reason": waits.get(row.id) or (blocked.get(row.id) if row.status == TaskStatus.APPROVED else None),
        }
        for row in rows
    ]


def build(tx: Tx, rows: Sequence[Row], among: sa.ColumnElement[bool] | None = None) -> list[views.Task]:
    return [views.Task.of(row, **more) for row, more in zip(rows, derive(tx, rows, among), strict=True)]


def verdicts(tx: Tx, task_id: int) -> list[views.Verdict]:
    query = sa.select(t.verdicts).where(t.verdicts.c.task_id == task_id).order_by(t.verdicts.c.id)
    return [views.Verdict.of(row) for row in tx.all(query)]
