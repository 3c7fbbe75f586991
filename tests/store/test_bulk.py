from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from remit.store import tables as t
from remit.store.bulk import among

AWKWARD = ["plain", "", "nul \x00 lone \ud800", "'; DROP TABLE users; -- %s ? \\", '{"a": 1}', "123", "é 😀 \u2028"]
MOMENTS = [datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC), datetime(2027, 1, 2, 3, 4, 5, 60, tzinfo=UTC)]


def notification(owner, text, moment):
    payload = {text: [text, None, 1.5, {"nested": True}]}
    numbers = {"attempts": 2**62, "due_at": 1234.5}
    return {"owner_user_id": owner.user_id, "event": text, "payload": payload, "created_at": moment, **numbers}


@pytest.mark.parametrize("moment", MOMENTS)
def test_a_batch_stores_what_single_writes_do(db, owner, moment):
    rows = [notification(owner, text, moment) for text in AWKWARD]
    with db.writing() as tx:
        singly = [tx.insert(t.notifications, **row) for row in rows]
        tx.insert_many(t.notifications, rows)
        blank = [tx.insert(t.notifications, **notification(owner, "blank", tx.now)).id for _ in rows]
        tx.update_many(t.notifications, [{"_id": key, **row} for key, row in zip(blank, rows, strict=True)])

        # Found by comparing in SQL, so the stored form must be the same too.
        stored = tx.all(sa.select(t.notifications).where(t.notifications.c.created_at == moment).order_by("id"))

    assert [row[1:] for row in stored] == [row[1:] for row in singly] * 3
    assert stored[2].event == "nul \\x00 lone \\ud800"


def test_a_list_may_be_longer_than_the_limit_on_parameters(db, owner):
    with db.writing() as tx:
        key = tx.insert(t.channels, owner_user_id=owner.user_id, name="one").id
        query = sa.select(t.channels.c.id).where(among(t.channels.c.id, "ids"))

        assert tx.column(query, {"ids": list(range(100_000))}) == [key]
        assert tx.column(query, {"ids": []}) == []


def test_a_batch_returns_its_rows_as_a_read_would(db, owner):
    rows = [notification(owner, text, MOMENTS[1]) for text in AWKWARD]
    with db.writing() as tx:
        made = tx.insert_all(t.notifications, rows)
        assert made == [tx.get(t.notifications, row.id) for row in made]
        assert [row.event for row in made[3:]] == AWKWARD[3:]

        changes = [
            {"_id": made[2].id, "attempts": 1},
            {"_id": made[1].id, "event": "b"},
            {"_id": made[0].id, "attempts": 3},
        ]
        changed = tx.update_all(t.notifications, changes)

        assert changed == [tx.get(t.notifications, change["_id"]) for change in changes]
        assert [(row.attempts, row.event) for row in changed[1:]] == [(2**62, "b"), (3, "plain")]
