"""API keys for people and agents. Login links and sessions are kept the same way: only as a hash."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

import sqlalchemy as sa

from remit.domain.errors import Conflict, NotFound
from remit.domain.ids import as_serial
from remit.services.core import access, paging, views
from remit.services.core.actors import Actor
from remit.services.core.idempotency import ShownOnce
from remit.services.operations import users
from remit.services.queue import run_tokens
from remit.store import tables as t
from remit.store.transaction import Row, Tx

Kind = Literal["key", "login", "session"]
_K = t.api_keys.c
_PREFIX_CHARS = 16
_USE_PRECISION = timedelta(minutes=1)  # of `last_used_at`, so that a read doesn't cost a write each time
_SELECT = (
    sa.select(t.api_keys, t.users.c.email.label("user"), t.agents.c.name.label("agent"))
    .join(t.users, t.users.c.id == _K.user_id)
    .outerjoin(t.agents, t.agents.c.id == _K.agent_id)
    .where(_K.kind == "key")
)
_VALID = (
    sa.select(_K.id, _K.user_id, _K.agent_id, _K.expires_at, _K.last_used_at, t.users.c.is_admin)
    .join(t.users, t.users.c.id == _K.user_id)
    .outerjoin(t.agents, t.agents.c.id == _K.agent_id)
    .where(_K.token_hash == sa.bindparam("hash"), _K.kind == sa.bindparam("kind"), _K.revoked_at.is_(None))
    .where(t.users.c.disabled_at.is_(None), t.agents.c.retired_at.is_(None))
)


class Key(views.View):
    id: int
    prefix: str
    user: str
    agent: str | None
    created_at: datetime
    expires_at: datetime | None
    last_used_at: datetime | None
    revoked_at: datetime | None


class NewKey(Key):
    """The only time that the key is shown. It is null in the answer to a repeated request, since it isn't kept."""

    key: ShownOnce = None


@dataclass(frozen=True, slots=True)
class Credential:
    id: int
    actor: Actor
    use_is_unrecorded: bool


def _digest(token: str) -> str:
    # A token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def issue(tx: Tx, kind: Kind, user: Row, seconds: float | None, **values: Any) -> tuple[str, Row]:
    """A new token, and its row."""
    if user.disabled_at:
        raise Conflict(f"{user.email} is disabled. Run `remit users enable {user.email}` first.", code="wrong_state")
    token = f"remit_{kind}_{secrets.token_hex(32)}"
    values |= {"prefix": token[:_PREFIX_CHARS], "token_hash": _digest(token), "user_id": user.id, "kind": kind}
    expires_at = None if seconds is None else tx.now + timedelta(seconds=seconds)
    return token, tx.insert(t.api_keys, expires_at=expires_at, **values)


def authenticate(tx: Tx, kind: Kind, token: str) -> Credential | None:
    row = tx.first(_VALID, {"hash": _digest(token), "kind": kind})
    if row is None or (row.expires_at and row.expires_at <= tx.now):
        return None
    actor = Actor(row.user_id, is_admin=row.is_admin and row.agent_id is None, agent_id=row.agent_id)
    return Credential(row.id, actor, row.last_used_at is None or tx.now - row.last_used_at > _USE_PRECISION)


def authenticate_all(tx: Tx, shown: Sequence[tuple[Kind, str]]) -> list[Credential | None]:
    """For requests that arrived together."""
    return [tx.once(authenticate, kind, token) for kind, token in shown]


def record_use(tx: Tx, credential: Credential) -> None:
    tx.execute(t.api_keys.update().where(_K.id == credential.id).values(last_used_at=tx.now))


def create(
    tx: Tx, actor: Actor, user: str | None = None, agent: str | None = None, expires_in: float | None = None
) -> NewKey:
    """A key that acts as a person, or as one of that person's agents."""
    holder = users.self_or_managed(tx, actor, user, "create a key")
    acting = None if agent is None else access.agent(tx, Actor(holder.id), agent)
    if acting and (acting.retired_at or acting.is_coordinator):
        state = "retired" if acting.retired_at else "one of Remit's own"
        raise Conflict(f"Agent {agent} is {state}, so it can't have a key. Add an agent.", code="wrong_state")
    token, row = issue(tx, "key", holder, expires_in, agent_id=acting and acting.id)
    return NewKey.of(row, user=holder.email, agent=agent, key=token)


def _managed(actor: Actor) -> sa.Select[*tuple[Any, ...]]:
    actor.require_person("manage keys")
    return _SELECT if actor.is_admin else _SELECT.where(_K.user_id == actor.user_id)


def page(tx: Tx, actor: Actor, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT) -> views.Page[Key]:
    """The actor's keys, or everyone's for an admin."""
    rows, after = paging.fetch(tx, _managed(actor), _K.id, cursor, limit)
    return views.Page(items=[Key.of(row) for row in rows], next=after)


def revoke(tx: Tx, actor: Actor, ref: int | str) -> Key:
    if (row := tx.first(_managed(actor).where(_K.id == as_serial(ref)))) is None:
        raise NotFound("key", ref)
    if row.agent_id and not row.revoked_at:
        run_tokens.void_claims(tx, row.agent_id)  # the key may have asked for them
    return Key.of(row, revoked_at=tx.update(t.api_keys, row.id, revoked_at=row.revoked_at or tx.now).revoked_at)
