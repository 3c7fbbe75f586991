"""Which routes to providers are in trouble, and the runs that wait for them."""

import time
from collections.abc import Collection
from datetime import datetime
from functools import cache
from typing import Any

import sqlalchemy as sa

from remit.domain.states import LIVE_RUN, Health, RunStatus, Wait
from remit.domain.text import one_line
from remit.services.core.leases import Scope
from remit.services.queue import claiming
from remit.services.queue.waiting import wake_all
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R, _P = t.runs.c, t.provider_routes.c
IN_TROUBLE = _P.status != Health.UP.value
WAITS = _R.waiting_for == Wait.PROVIDER.value
_TROUBLED = sa.select(_P.id).where(IN_TROUBLE)
CAUSES = {
    Health.OUTAGE: "is not answering",
    Health.RATE_LIMIT: "is rate-limited",
    Health.NO_CREDIT: "is out of credit",
    Health.DENIED: "refuses its key or its model",
}


def troubled(tx: Tx) -> frozenset[str]:
    return frozenset(tx.column(_TROUBLED))


def describe(route: Row, user_id: str) -> str:
    said = f" ({one_line(route.error, 300).rstrip('.')})" if route.error_user_id == user_id else ""
    return f"{route.model}, which {CAUSES[route.status]}{said}"


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def waiting_for(route_ids: Collection[str]) -> sa.ColumnElement[bool]:
    """A run with fallback models waits for several routes at once."""
    return WAITS & sa.or_(sa.false(), *(_R.waiting_on.contains(each) for each in route_ids))


def wake(tx: Tx, route_ids: Collection[str]) -> None:
    wake_all(tx, waiting_for(route_ids))


def try_now(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    """For an owner who resumes these runs, perhaps after paying the bill. A rate limit still has its time."""
    awaited = tx.column(sa.select(_R.waiting_on).where(_R.status.in_(LIVE_RUN), WAITS, *where).distinct())
    if not awaited:
        return
    wake_all(tx, WAITS, *where)
    ids = {each for listed in awaited for each in listed.split()}
    idle = (_P.id.in_(ids), _P.status != Health.RATE_LIMIT.value, _P.prober_fence.is_(None))
    tx.execute(t.provider_routes.update().where(*idle).values(retry_at=tx.now))


class Patience:
    """How long one caller stays with work that waits for a provider. Any reply starts the time afresh."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._replies: int | None = None
        self._since = 0.0
        self._has_tried_last = False
        self.owes_last_try = False
        self.reason: str | None = None  # of a run that waited at the last look

    def lasts(self, tx: Tx) -> bool:
        ((replies, self.reason),) = tx.all(_replies_of_waiting(self._scope.everything), self._scope.params())
        if replies is None:
            self.owes_last_try = False
            return False
        if replies != self._replies:
            self._replies, self._since, self._has_tried_last = replies, time.monotonic(), False
        seconds = tx.settings.outage_patience_seconds
        is_over = time.monotonic() - self._since >= seconds
        self.owes_last_try = is_over and seconds > 0 and not self._has_tried_last
        return not is_over

    def try_last(self, tx: Tx) -> None:
        """The provider may have come back since the last probe, which can be a minute ago."""
        self._has_tried_last, self.owes_last_try = True, False
        ids = tx.column(_waiting(self._scope.everything), self._scope.params())
        try_now(tx, _R.id.in_(ids))


@cache
def _waiting(everything: bool) -> sa.Select[*tuple[Any, ...]]:
    return sa.select(_R.id).where(claiming.within(everything, RunStatus.WAITING, or_ahead=True), WAITS)


@cache
def _replies_of_waiting(everything: bool) -> sa.Executable:
    return _waiting(everything).with_only_columns(sa.func.sum(_R.model_calls), sa.func.min(_R.reason))
