"""Taking rows out of the webhook's outbox. `messages.notify` puts them in. Delivery is at least once."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from remit.settings import base_url
from remit.store import tables as t
from remit.store.transaction import Tx
from remit.store.types import db_now

MAX_ATTEMPTS = 30  # with the delays below, about 18 hours
_MAX_DELAY_SECONDS = 3600
_N = t.notifications.c
_DUE = sa.select(t.notifications).where(_N.due_at <= db_now()).order_by(_N.due_at, _N.id).limit(1)


@dataclass(frozen=True, slots=True)
class Notification:
    id: int
    name: str  # the same at each attempt, and different in each database, so that a receiver can drop repeats
    payload: dict[str, Any]


def any_due(tx: Tx) -> bool:
    """A read, so that an idle sender never takes the write lock."""
    return tx.first(_DUE) is not None


def take(tx: Tx) -> Notification | None:
    """The next one, kept from other senders for long enough to send it. If this sender dies, it falls due again."""
    if (row := tx.first(_DUE.with_for_update(key_share=True, skip_locked=True))) is None:
        return None
    tx.update(t.notifications, row.id, attempts=row.attempts + 1, due_at=tx.db_time() + 2 * tx.settings.lease_seconds)
    about = {
        "timestamp": row.created_at.isoformat(),
        "owner": tx.get(t.users, row.owner_user_id).email,
        "url": f"{base_url(tx.settings)}/{_page(row.payload)}",
    }
    return Notification(row.id, f"remit_{row.id}_{row.created_at:%Y%m%d%H%M%S%f}", row.payload | about)


def _page(payload: dict[str, Any]) -> str:
    return next((f"{noun}s/{key}" for noun in ("approval", "goal", "run") if (key := payload.get(f"{noun}_id"))), "")


def settle(tx: Tx, notification: Notification, problem: str | None) -> bool:
    """Record an attempt's outcome, and return whether there will be another."""
    row = tx.find(t.notifications, notification.id, lock=True)
    if row is None or row.delivered_at:
        return False
    retrying = problem is not None and row.attempts < MAX_ATTEMPTS
    delay = min(tx.settings.retry_base_seconds * 2 ** (row.attempts - 1), _MAX_DELAY_SECONDS)
    outcome = {"last_error": problem} if problem else {"delivered_at": tx.now}
    tx.update(t.notifications, row.id, due_at=tx.db_time() + delay if retrying else None, **outcome)
    return retrying
