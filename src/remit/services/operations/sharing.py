"""Letting other users see a goal, or decide its approvals too."""

from typing import Literal

import sqlalchemy as sa

from remit.domain.errors import Invalid
from remit.services.core import access, messages, views
from remit.services.core.actors import Actor
from remit.services.operations import users
from remit.store import tables as t
from remit.store.transaction import Row, Tx

ShareRole = Literal["viewer", "approver"]
_S = t.goal_shares.c


class Share(views.View):
    email: str
    role: ShareRole


def page(tx: Tx, actor: Actor, ref: int | str) -> views.Page[Share]:
    return _shares(tx, access.goal(tx, actor, ref, "own"))


def share(tx: Tx, actor: Actor, ref: int | str, email: str, role: str) -> views.Page[Share]:
    """Sharing again changes the role."""
    goal, user = access.goal(tx, actor, ref, "own", lock=True), users.with_email(tx, email)
    if role not in ("viewer", "approver"):
        raise Invalid(f"{role[:40]!r} is not a role. Write viewer or approver.")
    if user.id == goal.owner_user_id:
        raise Invalid(f"{user.email} owns this goal. Share it with someone else.")
    _remove(tx, goal, user)
    tx.insert(t.goal_shares, user_id=user.id, goal_id=goal.id, role=role)
    messages.event(tx, goal, "goal.shared", f"The goal is shared with {user.email}, as {role}.", sender=actor)
    return _shares(tx, goal)


def unshare(tx: Tx, actor: Actor, ref: int | str, email: str) -> views.Page[Share]:
    goal, user = access.goal(tx, actor, ref, "own", lock=True), users.with_email(tx, email)
    if _remove(tx, goal, user):
        messages.event(tx, goal, "goal.unshared", f"The goal is no longer shared with {user.email}.", sender=actor)
    return _shares(tx, goal)


def _remove(tx: Tx, goal: Row, user: Row) -> bool:
    return bool(tx.execute(t.goal_shares.delete().where(_S.user_id == user.id, _S.goal_id == goal.id)).rowcount)


def _shares(tx: Tx, goal: Row) -> views.Page[Share]:
    query = sa.select(t.users.c.email, _S.role).join(t.users).where(_S.goal_id == goal.id).order_by(t.users.c.email)
    return views.Page(items=[Share.of(row) for row in tx.all(query)])
