"""Operations on agents."""

from collections.abc import Callable, Container
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.grants import READ_TOOLS
from remit.domain.parsing import parse, refuse
from remit.domain.python_tools import brought_by, with_needs
from remit.domain.specs import AgentSpec, Budgeted
from remit.domain.states import GoalStatus, Wait
from remit.services.core import access, paging, views
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.queue.transitions import mark
from remit.services.queue.waiting import wake_all
from remit.services.team import authority, reputation, roster
from remit.services.workflow import dispatch
from remit.store import tables as t
from remit.store.transaction import Row, Tx

P = ParamSpec("P")
R = TypeVar("R")


def _checked(tx: Tx, actor: Actor, spec: AgentSpec, python_tools: Container[str] = ()) -> AgentSpec:
    actor.require_person("define or change an agent")
    named = [name for name in spec.tools if name not in brought_by(spec)]
    if problems := list(authority.name_problems(tx, actor.user_id, named, spec.mcp_servers, python_tools)):
        raise refuse(problems, f"Agent {spec.name}")
    return roster.complete_spec(tx, actor, spec)


def define(tx: Tx, actor: Actor, spec: AgentSpec, python_tools: Container[str] = ()) -> views.AgentDetail:
    """Add or replace an agent, for work that starts later. Safe to repeat."""
    return _detail(tx, store(tx, actor, spec, python_tools))


def store(tx: Tx, actor: Actor, spec: AgentSpec, python_tools: Container[str] = ()) -> Row:
    return roster.save(tx, actor.user_id, _checked(tx, actor, spec, python_tools))


def defining(
    definition: AgentSpec | None, operation: Callable[Concatenate[Tx, Actor, P], R]
) -> Callable[Concatenate[Tx, Actor, P], R]:
    """The operation, which first stores the agent. In one transaction, no other definition can come between."""

    def both(tx: Tx, actor: Actor, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if definition:
            tx.lock(t.agents, [store(tx, actor, definition).id])
            store(tx, actor, definition)  # it may have changed before the lock
        return operation(tx, actor, *args, **kwargs)

    return both


def add(tx: Tx, actor: Actor, spec: AgentSpec, monthly: Budgeted | None = None) -> views.AgentDetail:
    actor.require_person("add an agent")
    if access.agent_named(tx, actor.user_id, spec.name):
        raise Conflict(f"You already have an agent named {spec.name}. Edit it, or use another name.", code="name_taken")
    roster.save(tx, actor.user_id, _checked(tx, actor, spec))
    return edit(tx, actor, spec.name, {}, monthly)


def import_(tx: Tx, actor: Actor, spec: AgentSpec) -> views.AgentDetail:
    """Add an agent from a file, or bring it up to date. What the file doesn't mention stays as its owner set it."""
    if access.agent_named(tx, actor.user_id, spec.name):
        return edit(tx, actor, spec.name, spec.model_dump(exclude_unset=True))
    defaults = {} if "tools" in spec.model_fields_set else {"tools": [*READ_TOOLS]}
    return add(tx, actor, spec.model_copy(update=defaults))


def edit(
    tx: Tx, actor: Actor, name: str, changes: dict[str, Any], monthly: Budgeted | None = None
) -> views.AgentDetail:
    """`changes` has the keys of an agent in a plan."""
    actor.require_person("change an agent")
    agent = access.agent(tx, actor, name, lock=True)
    if changes:
        spec = parse(AgentSpec, {**authority.spec_of(agent).model_dump(), **changes, "name": name}, f"Agent {name}")
        agent = roster.edit(tx, agent, _checked(tx, actor, with_needs(spec, agent.python_tools_json or {})), changes)
    if monthly:
        set_monthly_limit(tx, actor.user_id, f"agent:{agent.id}", monthly)
    return _detail(tx, agent)


def set_monthly_limit(tx: Tx, owner_id: str, key: str, monthly: Budgeted) -> None:
    """Set the cap of `agent:ID` or `user:ID`, and let the work that waited on it try again."""
    limits.set_monthly(tx, owner_id, key, monthly)
    wake_all(tx, t.runs.c.waiting_for == Wait.BUDGET.value, t.runs.c.waiting_on.startswith(f"{key}@"))


def release(tx: Tx, actor: Actor, name: str) -> views.AgentDetail:
    actor.require_person("release an agent")
    agent = access.agent(tx, actor, name)
    if agent.quarantined_at is None:
        raise Conflict(f"Agent {name} isn't quarantined, so there is nothing to release.", code="wrong_state")
    return _reconsider(tx, agent, quarantined_at=None, quarantine_reason=None)


def retire(tx: Tx, actor: Actor, name: str) -> views.AgentDetail:
    """It takes no new work. Its runs and record stay."""
    actor.require_person("retire an agent")
    agent = access.agent(tx, actor, name)
    return _reconsider(tx, agent, retired_at=agent.retired_at or tx.now)


def _reconsider(tx: Tx, agent: Row, **values: object) -> views.AgentDetail:
    """Change whether an agent can work, and let its goals move or stick."""
    mine = sa.select(t.goals.c.id).join(t.goal_agents).where(t.goal_agents.c.agent_id == agent.id)
    goals = tx.lock_all(t.goals, tx.column(mine.where(t.goals.c.status.in_(("active", "stuck")))))
    agent = tx.update(t.agents, agent.id, **values)
    for goal in goals:
        if goal.status == GoalStatus.STUCK and dispatch.has_plan(tx, goal) and not roster.unavailable(agent):
            dispatch.reopen(tx, goal)
        mark(tx, goal.id)
    return _detail(tx, agent)


def get(tx: Tx, actor: Actor, name: str) -> views.AgentDetail:
    actor.require_person("read agents")
    return _detail(tx, access.agent(tx, actor, name))


def page(tx: Tx, actor: Actor, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT) -> views.Page[views.Agent]:
    actor.require_person("list agents")
    query = sa.select(t.agents).where(t.agents.c.owner_user_id == actor.user_id)
    rows, after = paging.fetch(tx, query, t.agents.c.id, cursor, limit)
    return views.Page(items=[views.Agent.of(row, **_derived(tx, row)) for row in rows], next=after)


def _derived(tx: Tx, agent: Row) -> dict[str, Any]:
    return {"tools": agent.tool_scope_json, "reputation": reputation.score(tx, agent.owner_user_id, agent.config_hash)}


def _detail(tx: Tx, agent: Row) -> views.AgentDetail:
    return views.AgentDetail.of(
        agent,
        **_derived(tx, agent),
        **{
            name: getattr(agent, f"{name}_json")
            for name in ("skills", "mcp_servers", "subagents", "secrets", "command", "output_schema")
        },
        fallback_models=agent.fallback_models_json or [],
        parent=agent.parent_agent_id and tx.get(t.agents, agent.parent_agent_id).name,
        monthly=limits.view(tx, f"agent:{agent.id}"),
        scores=reputation.scores(tx, agent.owner_user_id, agent.config_hash),
        evidence=reputation.evidence(tx, agent),
    )
