"""Whether work that someone is waiting for will move by itself."""

from collections.abc import Collection

import sqlalchemy as sa

from remit.domain.states import LIVE_RUN, Wait
from remit.services import queue
from remit.store import tables as t
from remit.store.transaction import Tx

_ASLEEP = sa.select(sa.exists().where(queue.within(False, "waiting"), t.runs.c.waiting_for == Wait.HEARTBEAT.value))


def is_moving(tx: Tx, scope: queue.Scope, skipping: Collection[str]) -> bool:
    """False once the work has ended, or waits for a person, money, an outside agent or another worker's tools."""
    tx.snapshot()
    return queue.has_work(tx, scope, skipping) or bool(tx.scalar(_ASLEEP, scope.params()))


def models_of(tx: Tx, scope: queue.Scope) -> set[str]:
    """The models that Remit itself will call for this work."""
    own = sa.select(t.runs.c.model).where(queue.within(scope.everything, *LIVE_RUN), t.runs.c.harness == "builtin")
    team = sa.select(t.agents.c.model).join(t.goal_agents).where(t.goal_agents.c.goal_id.in_(scope.goal_ids))
    return set(filter(None, tx.column(sa.union(own, team.where(t.agents.c.harness == "builtin")), scope.params())))
