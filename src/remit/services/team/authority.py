"""What an agent may do right now: its own grant, cut by every agent above it and by its goal."""

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from remit.domain import reputation as rules
from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS, TASK_TOOLS, Grant
from remit.domain.money import Caps
from remit.domain.parsing import suggest
from remit.domain.python_tools import Definition, brought_by
from remit.domain.specs import AgentSpec
from remit.providers import catalog
from remit.services.core.actors import Actor
from remit.services.team import reputation
from remit.store import tables as t
from remit.store.transaction import Row, Tx

# The keys of an agent that a person's edit can narrow in live work, with their names in a grant.
_GRANT_KEYS = {"model": "models", "fallback_models": "models", "harness": "harnesses", "autonomy_tier": "tier"} | {
    name: name for name in ("tools", "mcp_servers", "secrets", "skills")
}
NARROWED_LIVE = {*_GRANT_KEYS, "subagents"}
_M = t.goal_agents.c
# Rows like those of `agents`, with the definition that each had when it joined the goal.
MEMBERS = (
    sa.select(*(_M.get(column.name, column) for column in t.agents.c))
    .select_from(t.agents.join(t.goal_agents))
    .where(_M.goal_id == sa.bindparam("goal"))
)
_MEMBER = MEMBERS.where(_M.agent_id == sa.bindparam("agent"))


def in_goal(tx: Tx, goal_id: int | None, agent_id: int) -> Row:
    """The agent as the goal has it. Outside a goal, or if it isn't a member, as it is stored."""
    member = tx.first(_MEMBER, {"goal": goal_id, "agent": agent_id}) if goal_id else None
    return member or tx.get(t.agents, agent_id)


def spec_of(agent: Row) -> Definition:
    return Definition.model_construct(
        name=agent.name,
        system_prompt=agent.system_prompt,
        tools=agent.tool_scope_json,
        model=agent.model or None,
        autonomy_tier=agent.autonomy_tier,
        max_steps=agent.max_steps,
        secrets=agent.secrets_json,
        skills=agent.skills_json,
        mcp_servers=agent.mcp_servers_json,
        subagents=agent.subagents_json,
        harness=agent.harness,
        command=agent.command_json,
        output_schema=agent.output_schema_json,
        fallback_models=agent.fallback_models_json or [],
        python_tools=agent.python_tools_json or {},
    )


def spec_in(goal: Row, agent: Row) -> AgentSpec:
    defaults = {"max_steps": agent.max_steps or goal.max_steps, "fallback_models": _fallbacks(agent, goal)}
    return spec_of(agent).model_copy(update=defaults)


def _fallbacks(agent: Row, goal: Row) -> list[str]:
    return (agent.fallback_models_json or goal.fallback_models_json or []) if agent.harness == "builtin" else []


def asked_by(spec: AgentSpec) -> Grant:
    """The grant that a spec amounts to."""
    return Grant(
        tools=frozenset(name for name in spec.tools if name not in TASK_TOOLS or name in brought_by(spec)),
        mcp_servers=frozenset(spec.mcp_servers),
        models=frozenset([spec.model, *spec.fallback_models] if spec.model else []),
        harnesses=frozenset([spec.harness]) - {"builtin"},
        secrets=frozenset(spec.secrets),
        skills=frozenset(spec.skills),
        tier=spec.autonomy_tier or "supervised",
    )


def lineage(tx: Tx, agent: Row, goal: Row | None = None) -> Iterator[Row]:
    """The agent, then its parent, and so on up."""
    yield agent
    while agent.parent_agent_id:
        agent = tx.get(t.agents, agent.parent_agent_id)
        if goal and not agent.is_coordinator:
            agent = in_goal(tx, goal.id, agent.id)
        yield agent


def _edited(agent: Row, since: int) -> dict[str, Any]:
    return {key: edit["value"] for key, edit in (agent.edits_json or {}).items() if edit["count"] > since}


def _after_edits(grant: Grant, agent: Row, since: int) -> Grant:
    """What is left of `grant` after a person's later edits. No program's or plan's definition narrows it."""
    if not (edited := _edited(agent, since)):
        return grant
    left = asked_by(spec_of(agent).model_copy(update=edited))
    return grant & replace(grant, **{name: getattr(left, name) for key, name in _GRANT_KEYS.items() if key in edited})


def subagents_of(agent: Row) -> list[str]:
    left = _edited(agent, agent.edit_count).get("subagents", agent.subagents_json)
    return [name for name in agent.subagents_json if name in left]


def _within(grant: Grant, agents: Iterable[Row], goal: Row | None) -> Grant:
    for each in agents:
        if not each.is_coordinator:
            own = _after_edits(asked_by(spec_of(each)), each, each.edit_count)
            if goal and not each.model:  # a program with no model of its own can still hand on its goal's
                own = replace(own, models=frozenset([goal.model]))
            if goal and goal.fallback_models_json:
                own = replace(own, models=own.models.union(goal.fallback_models_json))
            grant &= own
    return grant


def _earned(tx: Tx, grant: Grant, agents: Iterable[Row], domain: str | None) -> Grant:
    """A spawned agent must earn its autonomy.

    So must the spawned agents above it, or one could set its child easy tasks and then act through the child.
    """
    spawned = (each for each in agents if each.parent_agent_id)
    scores = (reputation.score(tx, each.owner_user_id, each.config_hash, domain) for each in spawned)
    if grant.tier == "autonomous" and any(score < rules.AUTONOMOUS_FROM for score in scores):
        return grant.at_most("assisted")
    return grant


def granted(tx: Tx, agent: Row, goal: Row | None) -> Grant:
    """What the agent holds and may hand on. A coordinator holds exactly what its goal was granted."""
    return _within(Grant.load(goal.grant_json) if goal else asked_by(spec_of(agent)), lineage(tx, agent, goal), goal)


def acting(tx: Tx, agent: Row, goal: Row | None, domain: str | None = None) -> Grant:
    """What the agent may use. In a goal, `agent` is the row that `in_goal` gives."""
    return _earned(tx, granted(tx, agent, goal), lineage(tx, agent, goal), domain)


def left_to_run(tx: Tx, agent: Row, grant: Grant, edit_count: int) -> Grant:
    """What a lone run may still use of the grant that it began with, when its agent had had `edit_count` edits."""
    agents = list(lineage(tx, agent))
    return _earned(tx, _within(_after_edits(grant, agent, edit_count), agents[1:], None), agents, None)


def choose_model(tx: Tx, actor: Actor, spec: str | None) -> str:
    model = catalog.choose(spec, tx.settings)
    if model.startswith("local:") and model not in (tx.settings.model, catalog.EMBEDDED_MODEL, *tx.settings.models):
        actor.require_admin("name a local model that the server's config doesn't")
    return model


def choose_fallbacks(tx: Tx, actor: Actor, agent: AgentSpec | None, specs: Collection[str]) -> list[str]:
    if specs and agent and agent.harness != "builtin":
        raise Invalid(f"Agent {agent.name} is a program, which calls models itself. Leave out the fallback models.")
    return [choose_model(tx, actor, each) for each in dict.fromkeys(specs)]


def require_prices(tx: Tx, specs: Iterable[str], caps: Caps) -> None:
    for each in specs:
        catalog.resolve(each, tx.settings).require_price(caps)


def choose_workdir(tx: Tx, actor: Actor, workdir: str | None, name: str) -> str:
    """The folder that an admin named, or else one of the server's own, which is made on first use."""
    if workdir is None:
        return str(tx.settings.workspaces_dir / name)
    actor.require_admin("name a folder on the server")
    try:
        return tx.once(_existing_folder, workdir)
    except (OSError, RuntimeError):
        raise Invalid(f"The working folder {workdir} doesn't exist. Make it, or name another.") from None


def _existing_folder(_: Tx, name: str) -> str:
    path = Path(name).expanduser().resolve(strict=True)
    if not path.is_dir():
        raise NotADirectoryError
    return str(path)


def name_problems(
    tx: Tx, owner_id: str, tools: Collection[str], mcp_servers: Iterable[str], python_tools: Container[str] = ()
) -> Iterator[str]:
    """Tools and MCP servers that nothing provides, or the owner may not grant.

    A Python tool is known once an agent has it.
    """
    if (online := sorted({"fetch_url", "network"}.intersection(tools))) and not tx.get(t.users, owner_id).is_admin:
        yield f"Only an admin can grant {' or '.join(online)}, which reaches out from the server. Leave it out."
    if unknown := {name for name in tools if name not in BUILTIN_TOOLS and name not in python_tools}:
        scopes = tx.column(sa.select(t.agents.c.tool_scope_json).where(t.agents.c.owner_user_id == owner_id))
        for name in sorted(unknown.difference(*scopes)):
            hint = suggest(name, BUILTIN_TOOLS) or f" The built-in tools are {', '.join(BUILTIN_TOOLS)}."
            yield f"Unknown tool {name}.{hint}"
    for name in sorted(set(mcp_servers).difference(tx.settings.mcp_servers)):
        yield f"Unknown MCP server {name}. Add [mcp_servers.{name}] to config.toml."
