"""Cursor paging. A cursor is the last id of the page before, so deep pages cost no more than the first."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.errors import Invalid
from remit.domain.ids import as_serial, is_uuid
from remit.store.transaction import Row, Tx

DEFAULT_LIMIT = 50
MAX_LIMIT = 1000


def fetch(
    tx: Tx,
    query: sa.Select[*tuple[Any, ...]],
    key: sa.ColumnElement[Any],
    cursor: str | None,
    limit: int,
    *,
    oldest_first: bool = False,
) -> tuple[Sequence[Row], str | None]:
    """One page of `query`, newest first, and the cursor of the next."""
    if not 1 <= limit <= MAX_LIMIT:
        raise Invalid(f"A page holds 1 to {MAX_LIMIT} items, not {limit}. Follow `next` for more.")
    if cursor:
        last = as_serial(cursor) if isinstance(key.type, sa.Integer) else (cursor if is_uuid(cursor) else None)
        if last is None:
            raise Invalid("That cursor isn't from this list. Pass the `next` of the page before.")
        bound = sa.literal(last, sa.BigInteger if isinstance(last, int) else key.type)  # it may not fit the key's type
        query = query.where(key > bound if oldest_first else key < bound)
    rows = tx.all(query.order_by(key if oldest_first else key.desc()).limit(limit + 1))
    return rows[:limit], str(rows[limit - 1]._mapping[key]) if len(rows) > limit else None


def matching(table: sa.Table, **filters: object) -> list[sa.ColumnElement[bool]]:
    """Equality conditions for the filters that were given."""
    return [table.c[name] == value for name, value in filters.items() if value is not None]
