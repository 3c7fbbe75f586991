"""The dearer service tiers that providers have served unasked, so that every process holds for them."""

from collections.abc import Mapping
from datetime import timedelta

import sqlalchemy as sa

from remit.domain import clock
from remit.store import tables as t
from remit.store.transaction import Tx

KEPT = timedelta(days=7)  # since it was last seen


def recent(tx: Tx) -> dict[str, str]:
    found = tx.all(sa.select(t.served_tiers).where(t.served_tiers.c.seen_at > clock.now() - KEPT))
    return {row.id: row.tier for row in found}


def record(tx: Tx, tiers: Mapping[str, str]) -> None:
    for route, tier in sorted(tiers.items()):
        values = {"tier": tier, "seen_at": clock.now()}
        if not tx.insert_new(t.served_tiers, id=route, **values):
            tx.update(t.served_tiers, route, **values)
