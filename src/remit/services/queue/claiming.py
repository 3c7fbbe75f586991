"""Claiming pending runs for a worker, and renewing its leases."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from remit.domain.grants import CODING_CLIS
from remit.domain.states import RunStatus, Wait
from remit.services.core.actors import Lease
from remit.services.core.leases import Scope
from remit.store import tables as t
from remit.store.bulk import among, found_by, without_index
from remit.store.transaction import Row, Tx
from remit.store.types import db_now

_R = t.runs.c


def within(everything: bool, *statuses: str, or_ahead: bool = False) -> sa.ColumnElement[bool]:
    """The runs of a scope that have one of the statuses. A narrow scope never reads the rest of the queue.

    `or_ahead` adds the earlier messages that its runs wait for in their threads.
    """
    wanted = [sa.literal_column(f"'{status}'", sa.Text) for status in statuses]
    if everything:
        return _R.status == wanted[0] if len(wanted) == 1 else _R.status.in_(wanted)  # only = finds a partial index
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


# Given the bare columns, PostgreSQL expects these to rule out nearly every run, and sorts the whole queue.
_SKIPPING, _WITHOUT = ~among(without_index(_R.needs), "skipping"), ~among(without_index(_R.harness), "without")
_DISABLED = sa.select(t.users.c.id).where(t.users.c.disabled_at.is_not(None))
_F = t.followers.c
_UNFOLLOWED = (
    _R.id.not_in(sa.select(_F.run_id).where(_F.run_id.is_not(None), _F.until > db_now())),
    _R.goal_id.is_(None) | _R.goal_id.not_in(sa.select(_F.goal_id).where(_F.goal_id.is_not(None), _F.until > db_now())),
)


class Choice(NamedTuple):
    """What a worker means to claim: the runs in `first`, and then the oldest that have one of these `needs`."""

    needs: set[str]
    first: Sequence[Row]


def _pending(everything: bool) -> sa.Select[Any]:
    query = sa.select(_R.id, _R.needs, _R.harness, _R.user_id, _R.goal_id, _R.is_trial).where(
        within(everything, RunStatus.PENDING, or_ahead=True), _R.user_id.not_in(_DISABLED)
    )
    if everything:
        return query.where(*_UNFOLLOWED)
    # A message ahead is taken up only if no other process is there for it.
    return query.where(_R.thread.is_(None) | among(_R.id, "runs") | _UNFOLLOWED[0])


def takeable(everything: bool) -> sa.Select[Any]:
    """The pending runs of a scope, apart from the `needs` that a worker is `skipping` and harnesses it is `without`."""
    return _pending(everything).where(_SKIPPING, _WITHOUT)


@cache
def oldest(everything: bool) -> sa.Executable:
    return takeable(everything).order_by(_R.id).limit(sa.bindparam("limit"))


@cache
def _named(everything: bool) -> sa.Executable:
    """Those of the chosen runs that are still to be had. Their ids, and not the long queue, drive the search."""
    still = (without_index(_R.status) == RunStatus.PENDING.value, among(_R.needs, "needs"))
    query = sa.select(_R.id).where(among(_R.id, "ids"), *still, *(_UNFOLLOWED if everything else ()))
    return query.with_for_update(key_share=True, skip_locked=True, of=t.runs)


@cache
def _next_in_line(everything: bool) -> sa.Executable:
    query = _pending(everything).where(among(_R.needs, "needs"), *(_R.harness != each for each in CODING_CLIS))
    query = query.order_by(_R.id).limit(sa.bindparam("limit"))
    return query.with_for_update(key_share=True, skip_locked=True, of=t.runs)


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


def claim(
    tx: Tx, worker: str, scope: Scope, needs: Collection[str], limit: int, first: Sequence[str] = ()
) -> list[Lease]:
    """The runs in `first` that no other worker has taken, and then the oldest. A coding CLI's must be in `first`."""
    params = {**scope.params(), "needs": list(needs)}
    lease = {"worker": worker, "seconds": tx.settings.lease_seconds, "now": tx.now}
    rows: list[Row] = []
    if first and (ids := tx.column(_named(scope.everything), {**params, "ids": list(first)})):
        rows += tx.all(_CLAIM, {"ids": ids, **lease})
    if (left := limit - len(rows)) and (ids := tx.column(_next_in_line(scope.everything), {**params, "limit": left})):
        rows += tx.all(_CLAIM, {"ids": ids, **lease})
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
