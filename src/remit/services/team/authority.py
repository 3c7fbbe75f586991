"""What an agent may do right now: its own grant, cut by every agent above it and by its goal."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from remit.domain import reputation as rules
from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS, TASK_TOOLS, Grant
from remit.domain.parsing import suggest
from remit.domain.specs import AgentSpec
from remit.providers import catalog
from remit.services.core.actors import Actor
from remit.services.team import reputation
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def spec_of(agent: Row) -> AgentSpec:
    return AgentSpec.model_construct(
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
    )


def spec_in(goal: Row, agent: Row) -> AgentSpec:
    return spec_of(agent).model_copy(update={"max_steps": agent.max_steps or goal.max_steps})


def asked_by(spec: AgentSpec) -> Grant:
    """The grant that a spec amounts to."""
    return Grant(
        tools=frozenset(spec.tools).difference(TASK_TOOLS),
        mcp_servers=frozenset(spec.mcp_servers),
        models=frozenset([spec.model] if spec.model else []),
        harnesses=frozenset([spec.harness]) - {"builtin"},
        secrets=frozenset(spec.secrets),
        skills=frozenset(spec.skills),
        tier=spec.autonomy_tier or "supervised",
    )


def lineage(tx: Tx, agent: Row) -> Iterator[Row]:
    """The agent, then its parent, and so on up."""
    yield agent
    while agent.parent_agent_id:
        agent = tx.get(t.agents, agent.parent_agent_id)
        yield agent


def granted(tx: Tx, agent: Row, goal: Row | None) -> Grant:
    """What the agent holds and may hand on. A coordinator holds exactly what its goal was granted."""
    grant = Grant.load(goal.grant_json) if goal else asked_by(spec_of(agent))
    for each in lineage(tx, agent):
        if not each.is_coordinator:
            own = asked_by(spec_of(each))
            # A program with no model of its own can still hand on its goal's.
            grant &= replace(own, models=frozenset([goal.model])) if goal and not each.model else own
    return grant


def acting(tx: Tx, agent: Row, goal: Row | None, domain: str | None = None) -> Grant:
    """What the agent may use. A spawned one must earn its autonomy.

    So must the spawned agents above it, or one could set its child easy tasks and then act through the child.
    """
    grant = granted(tx, agent, goal)
    spawned = (each for each in lineage(tx, agent) if each.parent_agent_id)
    scores = (reputation.score(tx, each.owner_user_id, each.config_hash, domain) for each in spawned)
    if grant.tier == "autonomous" and any(score < rules.AUTONOMOUS_FROM for score in scores):
        return grant.at_most("assisted")
    return grant


def choose_model(tx: Tx, actor: Actor, spec: str | None) -> str:
    model = catalog.choose(spec, tx.settings)
    if model.startswith("local:") and model not in (tx.settings.model, catalog.EMBEDDED_MODEL, *tx.settings.models):
        actor.require_admin("name a local model that the server's config doesn't")
    return model


def choose_workdir(tx: Tx, actor: Actor, workdir: str | None, name: str) -> str:
    """The folder that an admin named, or else one of the server's own, which is made on first use."""
    if workdir is None:
        return str(tx.settings.workspaces_dir / name)
    actor.require_admin("name a folder on the server")
    try:
        return str(_existing_folder(Path(workdir)))
    except (OSError, RuntimeError):
        raise Invalid(f"The working folder {workdir} doesn't exist. Make it, or name another.") from None


def _existing_folder(path: Path) -> Path:
    path = path.expanduser().resolve(strict=True)
    if not path.is_dir():
        raise NotADirectoryError
    return path


def name_problems(
    tx: Tx, owner_id: str, tools: Collection[str], mcp_servers: Iterable[str], python_tools: Collection[str] = ()
) -> Iterator[str]:
    """Tools and MCP servers that nothing provides, or the owner may not grant.

    A Python tool is known once an agent has it.
    """
    if (online := sorted({"fetch_url", "network"}.intersection(tools))) and not tx.get(t.users, owner_id).is_admin:
        yield f"Only an admin can grant {' or '.join(online)}, which reaches out from the server. Leave it out."
    if unknown := set(tools).difference(BUILTIN_TOOLS, python_tools):
        scopes = tx.column(sa.select(t.agents.c.tool_scope_json).where(t.agents.c.owner_user_id == owner_id))
        for name in sorted(unknown.difference(*scopes)):
            hint = suggest(name, BUILTIN_TOOLS) or f" The built-in tools are {', '.join(BUILTIN_TOOLS)}."
            yield f"Unknown tool {name}.{hint}"
    for name in sorted(set(mcp_servers).difference(tx.settings.mcp_servers)):
        yield f"Unknown MCP server {name}. Add [mcp_servers.{name}] to config.toml."
