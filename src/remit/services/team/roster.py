"""Writing agents' rows, and finding a goal's agents."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from remit import inputs
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.grants import BUILTIN_TOOLS, config_hash
from remit.domain.python_tools import Needs, PythonTools, brought_by, for_any_run, needs_of
from remit.domain.specs import AgentSpec
from remit.domain.states import LIVE_RUN
from remit.services.core import access, protected_files, vault
from remit.services.core.actors import Actor
from remit.services.team import authority, reputation
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def complete_spec(tx: Tx, actor: Actor, spec: AgentSpec, model: str | None = None, base: str = ".") -> AgentSpec:
    """A person's spec with its defaults filled in. Skills are folders, relative to `base`."""
    named = spec.model or model
    if spec.skills:
        actor.require_admin("give an agent skills, which are folders on the server")
    skills = [(Path(base) / Path(skill).expanduser()).resolve() for skill in spec.skills]
    for skill in skills:
        if not (main := skill / "SKILL.md").is_file():
            raise Invalid(f"{skill} has no SKILL.md. A skill is a folder that holds one.")
        inputs.require_within(main.stat().st_size, inputs.MAX_AGENT_FILE_BYTES, main, "Split it.")
    # An outside agent brings its own model, so a default would mislabel its usage.
    outside = spec.harness == "external" and not spec.model
    modelless = outside or (spec.harness == "command" and not (named or tx.settings.model))
    filled = {
        "model": None if modelless else authority.choose_model(tx, actor, named),
        "fallback_models": authority.choose_fallbacks(tx, actor, spec, spec.fallback_models),
        "autonomy_tier": spec.autonomy_tier or "assisted",
        "skills": [str(skill) for skill in skills],
        "system_prompt": tx.once(vault.masker, actor.user_id).text(spec.system_prompt),
    }
    return spec.model_copy(update=filled)


def save(tx: Tx, owner_id: str, spec: AgentSpec) -> Row:
    """Create the agent of a completed spec, or change the one that has its name, for work that starts later."""
    stored = access.agent_named(tx, owner_id, spec.name)
    if stored and _is_stored(stored, _columns(tx, spec)):  # the usual case, which takes no lock
        return stored
    return _change(tx, create(tx, owner_id, spec), spec)


def edit(tx: Tx, agent: Row, spec: AgentSpec, keys: Iterable[str]) -> Row:
    """A person's edit of some keys of a locked agent. Runs in progress look at their grant before their next call."""
    changed, count = _change(tx, agent, spec), agent.edit_count + 1
    edits = {key: {"count": count, "value": getattr(spec, key)} for key in authority.NARROWED_LIVE.intersection(keys)}
    if not edits or agent.is_coordinator:
        return changed
    call_attention(tx, t.runs.c.user_id == agent.owner_user_id)
    return tx.update(t.agents, agent.id, edit_count=count, edits_json=(agent.edits_json or {}) | edits)


_MEMBERS = authority.MEMBERS.order_by(t.agents.c.id)
_PINNED = [column.name for column in t.goal_agents.c if column.name in t.agents.c]


def hash_of(tx: Tx, spec: AgentSpec) -> str:
    return config_hash(
        model=spec.model or "",
        system_prompt=spec.system_prompt,
        tools=spec.tools,
        skills=[tx.outside(protected_files.skill_digest, skill) for skill in spec.skills],
        mcp_servers=spec.mcp_servers,
        subagents=spec.subagents,
        harness=spec.harness,
        command=spec.command,
    )


def _columns(tx: Tx, spec: AgentSpec) -> dict[str, Any]:
    return {
        "config_hash": hash_of(tx, spec),
        "model": spec.model or "",
        "system_prompt": spec.system_prompt,
        "autonomy_tier": spec.autonomy_tier,
        "tool_scope_json": list(dict.fromkeys(spec.tools)),
        "skills_json": spec.skills,
        "mcp_servers_json": spec.mcp_servers,
        "subagents_json": spec.subagents,
        "secrets_json": spec.secrets,
        "harness": spec.harness,
        "command_json": spec.command,
        "max_steps": spec.max_steps,
        "fallback_models_json": spec.fallback_models or None,
        "output_schema_json": spec.output_schema,
        "python_tools_json": {
            name: for_any_run(need) for name, need in needs_of(spec, spec.tools).items() if name in brought_by(spec)
        },
    }


def _is_stored(agent: Row, columns: dict[str, Any]) -> bool:
    return all(getattr(agent, name) == value for name, value in columns.items())


def create(tx: Tx, owner_id: str, spec: AgentSpec, parent: Row | None = None, *, is_coordinator: bool = False) -> Row:
    """Insert a spec whose model and tier are filled in. If the name is taken, return the agent that has it."""
    if existing := access.agent_named(tx, owner_id, spec.name):  # a refused insert would use up an id
        return tx.get(t.agents, existing.id, lock=True)
    agent = tx.insert_new(
        t.agents,
        owner_user_id=owner_id,
        name=spec.name,
        parent_agent_id=parent and parent.id,
        spawn_depth=parent.spawn_depth + 1 if parent else 0,
        model_written=parent is not None,
        is_coordinator=is_coordinator,
        **_columns(tx, spec),
    )
    if agent is None:
        return create(tx, owner_id, spec)  # another transaction got there first
    if parent:
        reputation.inherit(tx, owner_id, agent.config_hash, parent)
    return agent


def _change(tx: Tx, agent: Row, spec: AgentSpec) -> Row:
    columns = _columns(tx, spec)
    if _is_stored(agent, columns):
        return agent
    if agent.is_coordinator or agent.retired_at:
        state = "retired" if agent.retired_at else "one of Remit's own"
        raise Conflict(f"Agent {agent.name} is {state}, and can't be changed. Use another name.")
    parent = agent.parent_agent_id and tx.get(t.agents, agent.parent_agent_id)
    bound = parent and not parent.is_coordinator
    # What it lists already may stay, even if the parent has since lost it: that is cut at each use.
    listed = authority.asked_by(authority.spec_of(agent))
    if bound and (beyond := authority.asked_by(spec).beyond(authority.granted(tx, parent, None) | listed)):
        raise Forbidden(
            f"{agent.name} can't have more than {parent.name}, which spawned it: {'; '.join(beyond)}.",
            code="beyond_grant",
        )
    model_written = agent.model_written and spec.command == agent.command_json
    changed = tx.update(t.agents, agent.id, **columns, model_written=model_written)
    reputation.inherit(tx, agent.owner_user_id, changed.config_hash, agent)
    return changed


def call_attention(tx: Tx, *where: sa.ColumnElement[bool]) -> None:
    """Make live runs check in before their next call."""
    live = sa.select(t.runs.c.id).where(t.runs.c.status.in_(LIVE_RUN), *where)
    ordered = live.order_by(t.runs.c.id).with_for_update(key_share=True)
    tx.update_many(t.runs, [{"_id": run_id, "attention": True} for run_id in tx.column(ordered)])


def free_name(tx: Tx, owner_id: str, name: str, taken: Sequence[str] = ()) -> str:
    like = t.agents.c.name.startswith(name[:58], autoescape=True)
    used = {*tx.column(sa.select(t.agents.c.name).where(t.agents.c.owner_user_id == owner_id, like)), *taken}
    return next(n for i in range(1, len(used) + 2) if (n := name if i == 1 else f"{name[:58]}-{i}") not in used)


def builtin(tx: Tx, owner_id: str, spec: AgentSpec, *, is_coordinator: bool = False) -> Row:
    """One of Remit's own agents, such as the coordinator for a model. It is made on first use."""
    mine = (t.agents.c.owner_user_id == owner_id, t.agents.c.config_hash == hash_of(tx, spec))
    usable = (t.agents.c.is_coordinator == is_coordinator, t.agents.c.retired_at.is_(None))
    while (agent := tx.first(sa.select(t.agents).where(*mine, *usable))) is None:
        named = spec.model_copy(update={"name": free_name(tx, owner_id, spec.name)})
        create(tx, owner_id, named, is_coordinator=is_coordinator)
    return agent


def members(tx: Tx, goal_id: int) -> Sequence[Row]:
    """Each as it was when it joined, whatever has been stored under its name since."""
    return tx.all(_MEMBERS, {"goal": goal_id})


def enlist(tx: Tx, goal: Row, agent: Row, python_tools: Needs | None = None) -> None:
    """The goal keeps the agent's definition as it is now."""
    pinned = {name: getattr(agent, name) for name in _PINNED}
    pinned |= {} if python_tools is None else {"python_tools_json": python_tools}
    tx.insert_new(t.goal_agents, goal_id=goal.id, agent_id=agent.id, **pinned)


def enlist_all(tx: Tx, goal: Row, specs: Iterable[AgentSpec], python_tools: PythonTools) -> dict[str, int]:
    """Store the agents of an owner's plan, as members of its goal. Returns their ids by name."""
    ids = {}
    for spec in specs:
        agent = save(tx, goal.owner_user_id, spec)
        enlist(tx, goal, agent, python_tools.equip(spec).python_tools)
        ids[agent.name] = agent.id
    return ids


def handed_on(tx: Tx, goal: Row, proposer: Row) -> PythonTools:
    """The functions that an agent can give to one that it spawns. A coordinator has those of the whole team."""
    if not proposer.is_coordinator:
        return PythonTools(loose=proposer.python_tools_json or {})
    return PythonTools({agent.name: agent.python_tools_json or {} for agent in members(tx, goal.id)})


def enlist_spawned(tx: Tx, goal: Row, agent: Row, proposer: Row) -> None:
    known = handed_on(tx, goal, proposer).by_name
    enlist(tx, goal, agent, {name: known[name] for name in agent.tool_scope_json if name in known})


def ambiguous_tools(tx: Tx, goal: Row, proposer: Row, specs: Iterable[AgentSpec]) -> Iterator[str]:
    """Names under which the goal's agents have different functions, so that no new agent can be given one."""
    offered = handed_on(tx, goal, proposer)
    for spec in specs:
        for name in (name for name in spec.tools if name not in BUILTIN_TOOLS and name not in offered.by_name):
            if len(owners := [agent for agent, needs in offered.agents.items() if "origin" in needs.get(name, ())]) > 1:
                yield f"Agent {spec.name}: {' and '.join(owners)} each have their own {name}. Give them the work."


def unavailable(agent: Row) -> str | None:
    """Why an agent can't take work, if it can't."""
    if agent.retired_at:
        return f"agent {agent.name} is retired"
    if agent.quarantined_at:
        return f"agent {agent.name} is quarantined until its owner runs `remit agents release {agent.name}`"
    return None
