"""The first user, whom the CLI and the Python API act as."""

import sqlalchemy as sa

from remit.domain.ids import new_id
from remit.services.actors import Actor
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx

FIRST_EMAIL = "owner@localhost"
_ADMINS = sa.select(t.users.c.id).where(t.users.c.is_admin, t.users.c.disabled_at.is_(None))
_FIRST = _ADMINS.order_by(t.users.c.created_at, t.users.c.id).limit(1)


def first_user(db: Database) -> Actor:
    """An admin, made on first use. Whoever can open the database can do anything to it anyway."""
    return Actor(db.read(Tx.scalar, _FIRST) or db.write(_create), is_admin=True)


def _create(tx: Tx) -> str:
    tx.insert_new(t.users, id=new_id(), email=FIRST_EMAIL, display_name="Owner", is_admin=True)
    return str(tx.scalar(_FIRST))
