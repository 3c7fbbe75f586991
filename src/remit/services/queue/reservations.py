"""A foreground process reserves its work, which keeps it from other workers."""

from collections.abc import Collection

import sqlalchemy as sa

from remit.domain.ids import new_id
from remit.domain.states import LIVE_RUN, Wait
from remit.services.core.leases import Scope
from remit.services.queue import claiming
from remit.services.queue.provider_health import Patience
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.transaction import Tx
from remit.store.types import db_now

_ASLEEP = sa.select(sa.exists().where(claiming.within(False, "waiting"), t.runs.c.waiting_for == Wait.HEARTBEAT.value))
_F = t.followers.c
_FORGET = t.followers.delete().where(
    among(_F.run_id, "runs") | among(_F.goal_id, "goals"),
    (_F.worker == sa.bindparam("own")) | _F.worker.is_(None) | (_F.until < db_now()),
)


def reserve(tx: Tx, scope: Scope, worker: str | None = None) -> None:
    """Keep the work from `remit worker` and `serve` for one lease. A `worker` that is named can renew that."""
    tx.execute(_FORGET, {**scope.params(), "own": worker})
    lease = {"worker": worker, "until": tx.db_time() + tx.settings.lease_seconds}
    kept = [{"run_id": each} for each in scope.run_ids], [{"goal_id": each} for each in scope.goal_ids]
    tx.insert_many(t.followers, [{"id": new_id(), **lease, **each} for rows in kept for each in rows])


def renew(tx: Tx, worker: str) -> None:
    tx.execute(t.followers.update().where(_F.worker == worker).values(until=db_now() + tx.settings.lease_seconds))


def release(tx: Tx, scope: Scope, worker: str) -> None:
    tx.execute(_FORGET, {**scope.params(), "own": worker})


def is_followed(tx: Tx, scope: Scope) -> bool:
    here = _F.run_id.in_(scope.run_ids) | _F.goal_id.in_(scope.goal_ids)
    return tx.exists(here, _F.worker.is_not(None), _F.until > db_now())


def is_moving(tx: Tx, scope: Scope, skipping: Collection[str], patience: Patience) -> bool:
    """False once the work has ended, or waits for a person, money, an outside agent or another worker's tools."""
    tx.snapshot()
    if claiming.has_work(tx, scope, skipping):
        return True
    return bool(not scope.everything and tx.scalar(_ASLEEP, scope.params())) or patience.lasts(tx)


def models_of(tx: Tx, scope: Scope) -> set[str]:
    """The models that Remit itself will call for this work."""
    own = sa.select(t.runs.c.model, t.runs.c.config["fallback_models"])
    own = own.where(claiming.within(scope.everything, *LIVE_RUN), t.runs.c.harness == "builtin")
    member = t.goal_agents.c
    team = sa.select(member.model, member.fallback_models_json)
    team = team.where(member.goal_id.in_(scope.goal_ids), member.harness == "builtin")
    goals = sa.select(sa.null(), t.goals.c.fallback_models_json).where(t.goals.c.id.in_(scope.goal_ids))
    rows = [*tx.all(own, scope.params()), *(row for query in (team, goals) if scope.goal_ids for row in tx.all(query))]
    return {name for model, fallbacks in rows for name in (model, *(fallbacks or ())) if name}
