"""People: adding, changing, disabling and deleting them. Only an admin does, and one admin always remains."""

import re
from datetime import datetime

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid, NotFound
from remit.domain.ids import new_id
from remit.domain.specs import Budgeted
from remit.services.core import paging, views
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.operations import agents
from remit.services.team import roster
from remit.services.workflow import applies
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Row, Tx

_U = t.users.c
_EMAIL = re.compile(r"[\w.!#$%&'*+=?^`{|}~-]{1,64}@\w[\w.-]{0,252}")


class User(views.View):
    id: str
    email: str
    display_name: str | None
    is_admin: bool
    monthly: views.Limit | None
    created_at: datetime
    disabled_at: datetime | None


def _view(tx: Tx, user: Row) -> User:
    return User.of(user, monthly=limits.view(tx, f"user:{user.id}"))


def _address(email: str) -> str:
    if not _EMAIL.fullmatch(address := email.strip().lower()):
        raise Invalid(f"{email[:80]!r} is not an email address. Write one such as name@example.com.")
    return address


def with_email(tx: Tx, email: str) -> Row:
    if (user := tx.first(sa.select(t.users).where(_U.email == email.strip().lower()))) is None:
        raise NotFound("user", email[:80])
    return user


def self_or_managed(tx: Tx, actor: Actor, email: str | None, action: str) -> Row:
    """The actor, or with an admin's authority the user who has `email`."""
    actor.require_person(action)
    own = tx.get(t.users, actor.user_id)
    if email is None or email.strip().lower() == own.email:
        return own
    actor.require_admin(f"{action} for another user")
    return with_email(tx, email)


def me(tx: Tx, actor: Actor) -> User:
    return get(tx, actor, None)


def get(tx: Tx, actor: Actor, email: str | None) -> User:
    return _view(tx, self_or_managed(tx, actor, email, "read an account"))


def page(tx: Tx, actor: Actor, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT) -> views.Page[User]:
    actor.require_admin("list users")
    rows, after = paging.fetch(tx, sa.select(t.users), _U.id, cursor, limit, oldest_first=True)
    return views.Page(items=[_view(tx, row) for row in rows], next=after)


def add(tx: Tx, actor: Actor, email: str, admin: bool = False, display_name: str | None = None) -> User:
    actor.require_admin("add a user")
    user = tx.insert_new(t.users, id=new_id(), email=_address(email), is_admin=admin, display_name=display_name)
    if user is None:
        raise _taken(email)
    return _view(tx, user)


def _taken(email: str) -> Conflict:
    return Conflict(f"There is already a user {_address(email)}. Edit it, or use another address.", code="name_taken")


def edit(
    tx: Tx,
    actor: Actor,
    email: str,
    *,
    new_email: str | None = None,
    display_name: str | None = None,
    admin: bool | None = None,
    disabled: bool | None = None,
    monthly: Budgeted | None = None,
) -> User:
    """Change what is given. A disabled user's credentials stop working, and their runs stop before the next call."""
    actor.require_admin("change a user")
    user = with_email(tx, email)
    if admin is False or disabled:
        _keep_an_admin(tx, user)
    renamed = None if new_email is None else _address(new_email)
    if renamed and tx.exists(_U.email == renamed, _U.id != user.id):
        raise _taken(renamed)
    given = {"email": renamed, "display_name": display_name, "is_admin": admin}
    values: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if disabled is not None:
        values["disabled_at"] = (user.disabled_at or tx.now) if disabled else None
    if values:
        user = tx.update(t.users, user.id, **values)
        roster.call_attention(tx, t.runs.c.user_id == user.id)
        tx.announce()
    if monthly and (monthly.budget is not None or monthly.budget_tokens is not None):
        agents.set_monthly_limit(tx, user.id, f"user:{user.id}", monthly)
    return _view(tx, user)


def disable(tx: Tx, actor: Actor, email: str) -> User:
    return edit(tx, actor, email, disabled=True)


def delete(tx: Tx, actor: Actor, email: str) -> User:
    """All that the user owns goes too, with the snapshots. Workers drop the runs, as any whose lease is gone."""
    from remit.workspaces import disk
    from remit.workspaces.store import user_stores

    actor.require_admin("delete a user")
    user = with_email(tx, email)
    _keep_an_admin(tx, user)
    for workspace in tx.all(sa.select(t.workspaces).where(t.workspaces.c.owner_user_id == user.id)):
        applies.refuse_to_stop(workspace)
    tx.outside(disk.remove, user_stores(tx.settings, user.id))
    last_seen = _view(tx, user)
    tx.execute(t.users.delete().where(_U.id == user.id))
    return last_seen


def _keep_an_admin(tx: Tx, leaving: Row) -> None:
    # Locked, so that two admins can't remove each other at once.
    admins = sa.select(_U.id).where(_U.is_admin, _U.disabled_at.is_(None)).order_by(_U.id)
    if tx.column(admins.with_for_update(key_share=True)) == [leaving.id]:
        raise Conflict(f"{leaving.email} is the only admin. Make another user an admin first.", code="last_admin")


FIRST_EMAIL = "owner@localhost"
_ADMINS = sa.select(t.users.c.id).where(t.users.c.is_admin, t.users.c.disabled_at.is_(None))
_FIRST = _ADMINS.order_by(t.users.c.created_at, t.users.c.id).limit(1)


def first_user(db: Database) -> Actor:
    """An admin, made on first use. Whoever can open the database can do anything to it anyway."""
    return Actor(db.read(Tx.scalar, _FIRST) or db.write(_create_first), is_admin=True)


def _create_first(tx: Tx) -> str:
    tx.insert_new(t.users, id=new_id(), email=FIRST_EMAIL, display_name="Owner", is_admin=True)
    return str(tx.scalar(_FIRST))
