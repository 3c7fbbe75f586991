"""How a goal's tasks stand, counted one way for the command line, the API, the report and the dashboard."""

from collections import Counter
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from remit.domain.states import TaskStatus
from remit.store import tables as t
from remit.store.transaction import Tx

_T, _OTHER = t.tasks.c, t.tasks.alias("other").c
# Neither the root, nor tasks from a plan that was turned down.
PLANNED = (_T.parent_task_id.is_not(None), sa.or_(_T.approved_at.is_not(None), _T.status == "proposed"))
COUNTED = sa.and_(
    *PLANNED,
    # A task that was tried again counts once, as its successor.
    ~_T.superseded | ~sa.exists().where(_OTHER.retry_of_task_id == _T.id),
    # An agent's own subtasks are part of its attempt.
    _T.created_by_agent_id.is_(None) | sa.exists().where(_OTHER.id == _T.parent_task_id, _OTHER.is_group),
)
# The statuses of tasks, as a person watching a goal groups them.
STAGES = {
    "done": _T.status == TaskStatus.DONE.value,
    "working": _T.status.in_((TaskStatus.CLAIMED, TaskStatus.IN_PROGRESS, TaskStatus.AWAITING_VERIFICATION)),
    "failed": (_T.status == TaskStatus.FAILED.value) & ~_T.superseded,
    "dropped": (_T.status == TaskStatus.FAILED.value) & _T.superseded,
    "cancelled": _T.status == TaskStatus.CANCELLED.value,
    "queued": _T.status.in_((TaskStatus.PROPOSED, TaskStatus.APPROVED)),
}
_COUNTS = sa.select(_T.goal_id, *(sa.func.count().filter(among) for among in STAGES.values())).group_by(_T.goal_id)


def stages(tx: Tx, goal_ids: Collection[int]) -> dict[int, Counter[str]]:
    """For each goal, the number of its tasks at each stage that has any."""
    found: dict[int, Counter[str]] = {goal_id: Counter() for goal_id in goal_ids}
    for goal_id, *counts in tx.all(_COUNTS.where(_T.goal_id.in_(goal_ids), COUNTED)):
        found[goal_id] = +Counter(dict(zip(STAGES, counts, strict=True)))
    return found


def has_lost_work(tx: Tx, goal_id: int) -> bool:
    return tx.exists(_T.goal_id == goal_id, STAGES["dropped"] | STAGES["cancelled"], COUNTED)


def dropped_by_agents(tx: Tx, goal_id: int) -> Sequence[str]:
    """The keys of the tasks that the goal went on without, though no person chose that."""
    query = sa.select(_T.key).where(_T.goal_id == goal_id, _T.dropped_by == "agent", COUNTED)
    return tx.column(query.order_by(_T.id))
