"""Operations on the health of providers."""

from datetime import datetime, timedelta

import sqlalchemy as sa

from remit.domain.errors import NotFound
from remit.domain.states import LIVE_RUN, Health
from remit.providers import catalog
from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.services.queue import provider_health
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_P, _R = t.provider_routes.c, t.runs.c
_STALE = timedelta(days=1)  # nothing has needed it since, so nobody knows how it is, as with a key that was replaced
_TROUBLED = sa.select(t.provider_routes).where(provider_health.IN_TROUBLE).order_by(_P.model, _P.id)


class ProviderRoute(views.View):
    """An endpoint, key and model in trouble. `retry_at` is its next probe, which is made if a run needs it."""

    id: str
    provider: str
    model: str
    endpoint: str | None
    status: Health
    since: datetime
    retry_at: datetime
    error: str | None
    waiting_runs: int

    @property
    def summary(self) -> str:
        cause, until = provider_health.CAUSES[self.status], provider_health.when(self.retry_at)
        if not self.waiting_runs:
            return f"{self.model} {cause}. No run waits for it, and the first that needs it from {until} will try it."
        runs = "1 run waits" if self.waiting_runs == 1 else f"{self.waiting_runs:,} runs wait"
        return f"{self.model} {cause}. {runs} for it, and the next try is at {until}."


def _view(tx: Tx, actor: Actor, route: Row) -> ProviderRoute:
    seen = sa.true() if actor.is_admin else access.visible(tx, actor, _R.user_id, _R.goal_id)
    return ProviderRoute.of(
        route,
        endpoint=route.endpoint if actor.is_admin else None,
        error=route.error if actor.is_admin or route.error_user_id == actor.user_id else None,
        retry_at=tx.now if route.prober_fence else route.retry_at,
        waiting_runs=tx.count(t.runs, _R.status.in_(LIVE_RUN), provider_health.waiting_for([route.id]), seen),
    )


def page(tx: Tx, actor: Actor) -> views.Page[ProviderRoute]:
    """Those in trouble now."""
    actor.require_person("list providers")
    found = (_view(tx, actor, route) for route in tx.all(_TROUBLED))
    return views.Page(items=[each for each in found if each.waiting_runs or tx.now < each.retry_at + _STALE], next=None)


def reset(tx: Tx, actor: Actor, name: str) -> views.Page[ProviderRoute]:
    """Forget the trouble of a provider, a model or a route's id, and wake its runs. Returns what was forgotten."""
    actor.require_admin("reset a provider")
    known, prefix = catalog.providers(tx.settings), name.partition(":")[0]
    found = [
        _view(tx, actor, route)
        for route in tx.all(_TROUBLED)
        if name in (route.id, route.provider, route.model, *route.model.split(":", 1))
    ]
    if not (found or prefix in known):
        raise NotFound("provider", name)
    provider_health.wake(tx, ids := [route.id for route in found])
    tx.execute(t.provider_routes.delete().where(_P.id.in_(ids)))
    provider_health.wake(tx, ids)  # those that began to wait before the routes were locked
    return views.Page(items=found, next=None)
