"""Claiming pending runs for a worker, and renewing its leases."""

from collections.abc import Collection
from functools import cache

import sqlalchemy as sa

from remit.domain.states import RunStatus, Wait
from remit.services.core.actors import Lease
from remit.services.core.leases import Scope
from remit.store import tables as t
from remit.store.bulk import among, found_by, without_index
from remit.store.transaction import Tx
from remit.store.types import db_now

_R = t.runs.c


def within(everything: bool, *statuses: str, or_ahead: bool = False) -> sa.ColumnElement[bool]:
    """The runs of a scope that have one of the statuses. A narrow scope never reads the rest of the queue.

    `or_ahead` adds the earlier messages that its runs wait for in their threads.
    """
    wanted = [sa.literal_column(f"'{status}'", sa.Text) for status in statuses]
    if everything:
        return _R.status.in_(wanted)
    theirs = t.runs.alias().c
    named = sa.select(theirs.id).where(among(theirs.id, "runs"))
    of_goals = sa.select(theirs.id).where(among(theirs.goal_id, "goals"), theirs.status.in_(wanted))
    first = t.runs.alias().c
    ahead = sa.select(first.id).where(
        among(theirs.id, "runs"),
        theirs.waiting_for == Wait.THREAD.value,
        *(first.user_id == theirs.user_id, first.thread == theirs.thread, first.finished_at.is_(None)),
    )
    found = sa.union_all(named, of_goals, *([ahead] if or_ahead else []))
    return found_by(_R.id, found) & without_index(_R.status).in_(wanted)


_SKIPPING = ~among(_R.needs, "skipping")
_DISABLED = sa.select(t.users.c.id).where(t.users.c.disabled_at.is_not(None))
_F = t.followers.c
_UNFOLLOWED = (
    _R.id.not_in(sa.select(_F.run_id).where(_F.run_id.is_not(None), _F.until > db_now())),
    _R.goal_id.is_(None) | _R.goal_id.not_in(sa.select(_F.goal_id).where(_F.goal_id.is_not(None), _F.until > db_now())),
)


@cache
def _next_in_line(everything: bool, to_claim: bool) -> sa.Executable:
    query = (
        sa.select(_R.id, _R.needs)
        .where(
            within(everything, RunStatus.PENDING, or_ahead=True), among(_R.needs, "needs") if to_claim else _SKIPPING
        )
        .where(_R.user_id.not_in(_DISABLED))
        .order_by(_R.id)
        .limit(sa.bindparam("limit"))
    )
    if everything:
        query = query.where(*_UNFOLLOWED)
    else:  # a message ahead is taken up only if no other process is there for it
        query = query.where(_R.thread.is_(None) | among(_R.id, "runs") | _UNFOLLOWED[0])
    return query.with_for_update(key_share=True, skip_locked=True, of=t.runs) if to_claim else query


def peek(tx: Tx, scope: Scope, skipping: Collection[str], limit: int) -> set[str]:
    """The `needs` of the next runs in line. A read, so that an idle worker never takes the write lock."""
    params = {**scope.params(), "skipping": list(skipping), "limit": limit}
    return {row.needs for row in tx.all(_next_in_line(scope.everything, False), params)}


_CLAIM = (
    t.runs.update()
    .where(among(_R.id, "ids"))
    .values(
        status=RunStatus.RUNNING.value,
        fence=_R.fence + 1,
        lease_expires_at=db_now() + sa.bindparam("seconds"),
        started_at=sa.func.coalesce(_R.started_at, sa.bindparam("now", type_=_R.started_at.type)),
        reason=None,
    )
    .returning(_R.id, _R.fence, _R.task_id, _R.goal_id)
)


def claim(tx: Tx, worker: str, scope: Scope, needs: Collection[str], limit: int) -> list[Lease]:
    ids = tx.column(_next_in_line(scope.everything, True), {**scope.params(), "needs": list(needs), "limit": limit})
    rows = tx.all(_CLAIM, {"ids": ids, "worker": worker, "seconds": tx.settings.lease_seconds, "now": tx.now})
    return [Lease(*row) for row in sorted(rows)]


def held_by(tx: Tx, worker: str) -> dict[str, int]:
    """The fence of each run that the worker still holds."""
    query = sa.select(_R.id, _R.fence).where(_R.status == RunStatus.RUNNING.value, _R.worker == worker)
    return {row.id: row.fence for row in tx.all(query)}


def renew(tx: Tx, worker: str, run_ids: Collection[str]) -> None:
    """By id, so that a run whose claim the worker never heard about expires."""
    tx.lock(t.runs, run_ids)
    mine = t.runs.update().where(among(_R.id, "ids"), _R.worker == worker)
    tx.execute(mine.values(lease_expires_at=db_now() + tx.settings.lease_seconds), {"ids": list(run_ids)})


def has_work(tx: Tx, scope: Scope, skipping: Collection[str]) -> bool:
    """Whether a run is running anywhere, or pending for a worker such as this one."""
    return bool(tx.scalar(_any_work(scope.everything), {**scope.params(), "skipping": list(skipping)}))


@cache
def _any_work(everything: bool) -> sa.Executable:
    pending, running = (within(everything, each, or_ahead=True) for each in (RunStatus.PENDING, RunStatus.RUNNING))
    takeable = sa.exists().where(pending, _SKIPPING, _R.user_id.not_in(_DISABLED))
    return sa.select(sa.exists().where(running) | takeable)
