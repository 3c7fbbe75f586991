"""Figures about the whole installation, for monitoring. They come from the database, so every server gives the same."""

from collections.abc import Iterable
from dataclasses import dataclass

import sqlalchemy as sa

from remit.domain.states import GoalStatus, RunStatus
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Tx

_R = t.runs.c


@dataclass(frozen=True)
class Gauges:
    runs: dict[str, int]
    goals: dict[str, int]
    queue_age_seconds: float
    pending_approvals: int
    quarantined_agents: int
    unsent_webhooks: int
    spent_micros: int
    estimated_micros: int
    spent_tokens: int


def _by_status(tx: Tx, table: sa.Table, statuses: Iterable[str]) -> dict[str, int]:
    counts = {row[0]: row[1] for row in tx.all(sa.select(table.c.status, sa.func.count()).group_by("status"))}
    return {str(status): counts.get(status, 0) for status in statuses}


def read(tx: Tx, actor: Actor) -> Gauges:
    actor.require_admin("read the metrics, which cover every user")
    oldest = tx.scalar(sa.select(_R.created_at).where(_R.status == RunStatus.PENDING.value).order_by(_R.id).limit(1))
    spend = sa.select(*map(sa.func.sum, (_R.cost_micros, _R.estimated_micros, _R.input_tokens + _R.output_tokens)))
    micros, estimated, tokens = tx.execute(spend).one()
    return Gauges(
        runs=_by_status(tx, t.runs, RunStatus),
        goals=_by_status(tx, t.goals, GoalStatus),
        queue_age_seconds=(tx.now - oldest).total_seconds() if oldest else 0,
        pending_approvals=tx.count(t.approvals, t.approvals.c.status == "pending"),
        quarantined_agents=tx.count(t.agents, t.agents.c.quarantined_at.is_not(None)),
        unsent_webhooks=tx.count(t.notifications, t.notifications.c.due_at.is_not(None)),
        spent_micros=int(micros or 0),
        estimated_micros=int(estimated or 0),
        spent_tokens=int(tokens or 0),
    )
