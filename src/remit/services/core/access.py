"""Finding an object for an actor. What the actor may not see looks as if it didn't exist."""

import re
from typing import Literal

import sqlalchemy as sa

from remit.domain.errors import Forbidden, Invalid, NotFound
from remit.domain.ids import as_serial, is_uuid
from remit.domain.states import Role
from remit.services.core.actors import Actor
from remit.services.core.leases import lock_run
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# `work` is for a goal's agents and its owner. `approve` and `own` are for people.
Need = Literal["view", "work", "approve", "own"]
_ALLOWED = {"viewer": ("view",), "approver": ("view", "approve"), "agent": ("view", "work")}
_IS_MEMBER = sa.select(t.goal_agents.c.goal_id).where(
    t.goal_agents.c.goal_id == sa.bindparam("goal"), t.goal_agents.c.agent_id == sa.bindparam("agent")
)
_NAMED = sa.select(t.agents).where(
    t.agents.c.owner_user_id == sa.bindparam("owner"), t.agents.c.name == sa.bindparam("name")
)
_PART_OF_ID = re.compile(r"[0-9a-f-]{1,35}")
_AMBIGUOUS_SHOWN = 5


def _is_member(tx: Tx, goal_id: int, agent_id: int | None) -> bool:
    return tx.first(_IS_MEMBER, {"goal": goal_id, "agent": agent_id}) is not None


def role_in(tx: Tx, actor: Actor, goal: Row) -> str | None:
    if not actor.is_person:
        if goal.owner_user_id != actor.user_id:
            return None
        if actor.run_id:
            return "agent" if tx.exists(t.runs.c.id == actor.run_id, t.runs.c.goal_id == goal.id) else None
        return "agent" if tx.once(_is_member, goal.id, actor.agent_id) else None
    if goal.owner_user_id == actor.user_id:
        return "owner"
    shares = t.goal_shares.c
    role: str | None = tx.scalar(
        sa.select(shares.role).where(shares.user_id == actor.user_id, shares.goal_id == goal.id)
    )
    return role


def check(tx: Tx, actor: Actor, goal: Row | None, need: Need, noun: str, name: object) -> None:
    """Refuse an actor who lacks `need` in the goal that `noun` `name` belongs to."""
    if goal is None or (role := role_in(tx, actor, goal)) is None:
        raise NotFound(noun, name)
    if role != "owner" and need not in _ALLOWED[role]:
        raise Forbidden(f"You are only this goal's {role}. Ask its owner.", code="owner_only")


def goal(tx: Tx, actor: Actor, ref: int | str, need: Need = "view", *, lock: bool = False) -> Row:
    """By id, or by slug among the actor's own."""
    key = as_serial(ref)
    if key is None:
        key = tx.scalar(
            sa.select(t.goals.c.id).where(t.goals.c.owner_user_id == actor.user_id, t.goals.c.slug == str(ref))
        )
    found = tx.find(t.goals, key)
    check(tx, actor, found, need, "goal", ref)
    assert found is not None
    return tx.get(t.goals, key, lock=True) if lock else found


def task(tx: Tx, actor: Actor, ref: int | str, need: Need = "view", *, lock: bool = False) -> tuple[Row, Row]:
    """The task's goal, and the task."""
    found = tx.find(t.tasks, as_serial(ref))
    parent = found and tx.get(t.goals, found.goal_id)
    check(tx, actor, parent, need, "task", ref)
    assert found is not None and parent is not None
    if lock and tx.postgres:  # on SQLite they were read under the write lock
        return tx.get(t.goals, parent.id, lock=True), tx.get(t.tasks, found.id, lock=True)
    return parent, found


def run(tx: Tx, actor: Actor, run_id: str, need: Need = "view", *, lock: bool = False) -> Row:
    """By id, by a unique start or end of one, or as `last`: the actor's own newest."""
    found = tx.find(t.runs, run_id if is_uuid(run_id) else _whole_id(tx, actor, run_id.strip().lower()))
    if found is None or not (actor.is_person or actor.run_id == found.id or _is_own_run(actor, found)):
        raise NotFound("run", run_id)
    if found.goal_id:
        check(tx, actor, tx.get(t.goals, found.goal_id), need, "run", run_id)
    elif found.user_id != actor.user_id:
        raise NotFound("run", run_id)
    elif need != "view":
        actor.require_person("change a run")
    return lock_run(tx, found.id, found.task_id, found.goal_id) if lock else found


def _whole_id(tx: Tx, actor: Actor, ref: str) -> str | None:
    """Only runs that the actor may see count, so that neither a match nor a clash reveals another."""
    runs = t.runs.c
    own = sa.select(runs.id).where(runs.user_id == actor.user_id).order_by(runs.id.desc())
    if not actor.is_person:
        own = own.where(runs.id == actor.run_id if actor.run_id else runs.agent_id == actor.agent_id)
    if ref == "last":
        return next(iter(tx.column(own.where(runs.role != Role.APPLY.value).limit(1))), None)
    if not _PART_OF_ID.fullmatch(ref):
        return ref if is_uuid(ref) else None
    spelt = sa.cast(runs.id, sa.Text)
    fits = spelt.like(f"{ref}%") | spelt.like(f"%{ref}")
    # Two queries, since each then reads one index.
    found: list[str] = tx.column(own.where(fits).limit(_AMBIGUOUS_SHOWN))
    if actor.is_person:
        shared = sa.select(t.goal_shares.c.goal_id).where(t.goal_shares.c.user_id == actor.user_id)
        found += tx.column(sa.select(runs.id).where(runs.goal_id.in_(shared), fits).limit(_AMBIGUOUS_SHOWN))
    if len(found) > 1:
        raise Invalid(
            f"{ref} is ambiguous: more than one run's id starts or ends with it, such as "
            f"{', '.join(found[:_AMBIGUOUS_SHOWN])}. Type more of it, or use the end, which differs most.",
            code="ambiguous_id",
        )
    return found[0] if found else None


def _is_own_run(actor: Actor, found: Row) -> bool:
    return actor.run_id is None and found.agent_id == actor.agent_id


def agent(tx: Tx, actor: Actor, name: str, *, lock: bool = False) -> Row:
    found = agent_named(tx, actor.user_id, name)
    if found is None:
        raise NotFound("agent", name)
    return tx.get(t.agents, found.id, lock=True) if lock else found


def agent_named(tx: Tx, owner_id: str, name: str) -> Row | None:
    return tx.first(_NAMED, {"owner": owner_id, "name": name})


def approval(tx: Tx, actor: Actor, ref: int | str, need: Need = "view") -> Row:
    actor.require_person("see or decide approvals")
    found = tx.find(t.approvals, as_serial(ref))
    if found is not None and found.goal_id:
        check(tx, actor, tx.get(t.goals, found.goal_id), need, "approval", ref)
    elif found is None or found.owner_user_id != actor.user_id:
        raise NotFound("approval", ref)
    return found


def visible(
    tx: Tx, actor: Actor, owner: sa.ColumnElement[str], goal_id: sa.ColumnElement[int]
) -> sa.ColumnElement[bool]:
    """The filter for a list: the actor's own rows, and those of goals shared with them."""
    if actor.run_id:
        return goal_id.in_(sa.select(t.runs.c.goal_id).where(t.runs.c.id == actor.run_id).correlate(None))
    if actor.agent_id:
        return goal_id.in_(sa.select(t.goal_agents.c.goal_id).where(t.goal_agents.c.agent_id == actor.agent_id))
    shared = tx.column(sa.select(t.goal_shares.c.goal_id).where(t.goal_shares.c.user_id == actor.user_id))
    # Without an OR, the usual case is one index range.
    return sa.or_(owner == actor.user_id, goal_id.in_(shared)) if shared else owner == actor.user_id
