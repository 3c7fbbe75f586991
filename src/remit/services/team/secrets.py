"""Secrets in three scopes. A value goes in here, and comes out only into a granted agent's processes."""

from collections.abc import Collection

import sqlalchemy as sa

from remit.domain.errors import Invalid, TooLarge
from remit.domain.masking import MIN_SECRET_LENGTH, Masker, secret_name
from remit.domain.text import storable
from remit.services.core import access, vault
from remit.services.core.actors import Actor, Lease
from remit.services.core.leases import leased
from remit.services.team import roster
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_S, _Q = t.secrets.c, t.resource_requests.c
_RESERVED = ("PATH", "HOME")
_NEAREST_LAST = ("user", "agent", "task")


def parse_scope(tx: Tx, actor: Actor, scope: str | None) -> tuple[str, str]:
    actor.require_person("manage secrets")
    kind, _, name = (scope or "user").partition(":")
    if kind == "user" and not name:
        return kind, actor.user_id
    if kind == "agent" and name:
        return kind, str(access.agent(tx, actor, name).id)
    if kind == "task" and name:
        return kind, str(access.task(tx, actor, name, "own")[1].id)
    raise Invalid(f"{str(scope)[:60]!r} is not a scope. Write user, agent:NAME or task:ID.")


def store(tx: Tx, actor: Actor, name: str, value: str, scope: str | None = None) -> Row:
    """Seal a value. One that it replaces is revoked, and so stays masked."""
    name, (kind, scope_id) = secret_name(name), parse_scope(tx, actor, scope)
    if name in _RESERVED:
        raise Invalid(f"{name} is a variable that every process needs for itself. Choose another name.")
    if storable(value) != value:
        raise Invalid("A secret is UTF-8 text without NUL, since it is passed as a variable. Store it in base64.")
    if len(value.strip()) < MIN_SECRET_LENGTH:
        raise Invalid(f"A secret is text of at least {MIN_SECRET_LENGTH} characters: a shorter one can't be masked.")
    if len(value.encode()) > vault.MAX_SECRET_BYTES:
        raise TooLarge("A secret can be at most 64 KB, since it is passed as an environment variable.")
    key = vault.sealing_key(tx)
    tx.lock_all(t.users, [actor.user_id], "id")
    same = (_S.scope_type == kind, _S.scope_id == scope_id, _S.name == name, _S.revoked_at.is_(None))
    tx.execute(t.secrets.update().where(*same).values(revoked_at=tx.now))
    roster.call_attention(tx, t.runs.c.user_id == actor.user_id)  # so that they mask it from now on
    return tx.insert(
        t.secrets,
        name=name,
        scope_type=kind,
        scope_id=scope_id,
        value_blob=vault.seal(key, value),
        created_by=actor.user_id,
    )


def in_scope(tx: Tx, owner_id: str, agent_id: int | None, task_id: int | None) -> dict[str, Row]:
    """The secrets that an agent on a task could be given, by name. The nearest scope wins."""
    scopes = zip(_NEAREST_LAST, (owner_id, str(agent_id), str(task_id)), strict=True)
    near = sa.or_(*(sa.and_(_S.scope_type == kind, _S.scope_id == scope_id) for kind, scope_id in scopes))
    rows = tx.all(sa.select(t.secrets).where(_S.created_by == owner_id, _S.revoked_at.is_(None), near))
    return {row.name: row for row in sorted(rows, key=lambda row: _NEAREST_LAST.index(row.scope_type))}


def held(tx: Tx, run: Row, granted: Collection[str]) -> dict[str, Row]:
    """A run's secrets: those in its grant, those it asked for and got, and those set for its very agent or task."""
    task_id = run.task_id if run.role == "work" else None
    asked = (_Q.task_id == task_id, _Q.requester_agent_id == run.agent_id, _Q.status == "fulfilled")
    names = {*granted, *tx.column(sa.select(_Q.resource_name).where(*asked))}
    found = in_scope(tx, run.user_id, run.agent_id, task_id)
    return {name: row for name, row in found.items() if name in names or row.scope_type != "user"}


def environment(tx: Tx, lease: Lease, granted: Collection[str]) -> tuple[dict[str, str], Masker]:
    """The variables for a process of the run, and a masker that knows them. Only the runtime calls this."""
    run = leased(tx, lease)
    rows = held(tx, run, granted)
    tx.lock(t.secrets, (row.id for row in rows.values()))
    tx.update_many(t.secrets, [{"_id": row.id, "last_used_at": tx.now} for row in rows.values()])
    values = {name: vault.unseal(vault.master_keys(tx), row.value_blob) for name, row in rows.items()}
    return values, vault.masker(tx, run.user_id)
