"""Operations on secrets. None of them returns a value."""

import sqlalchemy as sa

from remit.domain.errors import NotFound
from remit.domain.masking import secret_name
from remit.domain.states import ApprovalKind
from remit.services.core import paging, views
from remit.services.core.actors import Actor
from remit.services.execution import decisions
from remit.services.team import secrets
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_A, _Q = t.approvals.c, t.resource_requests.c


def set_secret(tx: Tx, actor: Actor, name: str, value: str, scope: str | None = None) -> views.Secret:
    """Store a secret, which also answers the requests that were waiting for it."""
    secret = secrets.store(tx, actor, name, value, scope)
    waiting = (_A.owner_user_id == actor.user_id, _A.status == "pending", _A.kind == ApprovalKind.RESOURCE.value)
    for approval in tx.all(sa.select(t.approvals).where(*waiting).order_by(_A.goal_id)):
        if approval.payload["name"] == secret.name and decisions.supplied_secret(tx, approval):
            decisions.decide(tx, decisions.lock_pending(tx, approval), actor.user_id, approved=True)
    return view(tx, secret)


_S, _Q = t.secrets.c, t.resource_requests.c


def revoke(tx: Tx, actor: Actor, name: str, scope: str | None = None) -> views.Page[views.Secret]:
    """In one scope, or in all of them."""
    actor.require_person("manage secrets")
    where = [_S.created_by == actor.user_id, _S.name == secret_name(name), _S.revoked_at.is_(None)]
    if scope:
        kind, scope_id = secrets.parse_scope(tx, actor, scope)
        where += [_S.scope_type == kind, _S.scope_id == scope_id]
    rows = tx.all(t.secrets.update().where(*where).values(revoked_at=tx.now).returning(t.secrets))
    if not rows:
        raise NotFound("secret", name)
    tx.execute(t.resource_requests.update().where(_Q.secret_id.in_([row.id for row in rows])).values(status="revoked"))
    return views.Page(items=[view(tx, row) for row in rows])


def page(
    tx: Tx, actor: Actor, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT
) -> views.Page[views.Secret]:
    actor.require_person("list secrets")
    query = sa.select(t.secrets).where(_S.created_by == actor.user_id, _S.revoked_at.is_(None))
    rows, after = paging.fetch(tx, query, _S.id, cursor, limit)
    return views.Page(items=[view(tx, row) for row in rows], next=after)


def view(tx: Tx, row: Row) -> views.Secret:
    subject = tx.get(t.agents, int(row.scope_id)).name if row.scope_type == "agent" else row.scope_id
    return views.Secret.of(row, scope="user" if row.scope_type == "user" else f"{row.scope_type}:{subject}")
