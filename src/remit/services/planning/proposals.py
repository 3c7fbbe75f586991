"""Plans and agents that a model proposes. Each is checked before a person sees it, and again when approved."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from remit.domain import plan_checks
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.money import Caps
from remit.domain.parsing import refuse
from remit.domain.specs import DEFAULT_MAX_STEPS, AgentSpec, PlanSpec
from remit.domain.states import ENDED_BADLY, ApprovalKind, GoalStatus, TaskStatus
from remit.providers import catalog
from remit.services.core import access, approval_requests, messages, vault
from remit.services.money import limits
from remit.services.planning import replans, rules, task_rows
from remit.services.queue.transitions import move_goal, move_task, withdraw_approvals
from remit.services.team import authority, roster, secrets
from remit.services.workflow import task_end, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def propose_plan(
    tx: Tx, goal: Row, plan: PlanSpec, run: Row | None = None, step_id: str | None = None, *, standing: bool
) -> Row:
    """The coordinator's plan for a locked goal, as one approval. It replaces any that is still waiting.

    With `standing`, no person will read it before it is approved, so it can change no check.
    """
    if not plan.tasks:
        raise Invalid("A plan needs at least one task.")
    withdraw_approvals(tx, t.approvals.c.goal_id == goal.id, t.approvals.c.kind == ApprovalKind.PLAN.value)
    proposer, root = tx.get(t.agents, goal.coordinator_agent_id), tx.get(t.tasks, goal.root_task_id)
    earlier, replaced = task_rows.planned(tx, goal), replans.predecessors(tx, goal, plan)
    plan = plan.model_copy(deep=True)
    wanted = replans.inherit(tx, root, plan, replaced, force=standing)
    plan = _checked(tx, goal, proposer, root, plan, earlier, stored=False)
    # Again, since a reviewer that the plan redefines has become another agent.
    changes = replans.inherit(tx, root, plan, replaced, force=standing)
    keys = {task.key for task, _, _ in plan.walk()}
    # Leaving a failed task out drops it, but not one that failed while the plan was being written.
    written = _last_asked(tx, run)
    left_out = (
        key
        for key, task in earlier.items()
        if task.status in ENDED_BADLY and key not in keys and task.completed_at <= written
    )
    drops = plan_checks.lost_with(left_out, task_rows.outline(tx, goal, earlier), keys)
    payload = {**_shown(tx, goal, plan), "goal": goal.title, "drops": sorted(drops)}
    payload["changed_checks"] = {} if standing else vault.masker(tx, goal.owner_user_id).value(changes)
    checked = (key for key, task in replaced.items() if task.verifier_config_json)
    payload["kept_checks"] = sorted(key for key in checked if standing or key not in changes)
    if standing and (refused := ", ".join(sorted({*wanted, *changes}))):
        said = f"The plan would change the check of {refused}. Only a person can agree to that, so the old one stands."
        messages.event(tx, goal, "check.kept", said)
    title = f"Plan for {goal.title}"
    approval = approval_requests.ask(tx, ApprovalKind.PLAN, title, payload, goal=goal, run=run, step_id=step_id)
    _record(tx, goal, proposer, approval, plan, "")
    task_rows.insert_proposed(tx, goal, root, plan, created_by_agent_id=proposer.id, approval_id=approval.id)
    return approval


def _last_asked(tx: Tx, run: Row | None) -> datetime:
    """When the run's latest model call began."""
    began = sa.select(sa.func.max(t.steps.c.started_at)).where(t.steps.c.metering.is_not(None))
    return (run and tx.scalar(began.where(t.steps.c.run_id == run.id))) or tx.now


def propose_agent(tx: Tx, goal: Row, run: Row, spec: AgentSpec, reason: str, step_id: str | None = None) -> Row:
    """A specialist that the agent of a locked run wants below itself."""
    proposer = authority.in_goal(tx, goal.id, run.agent_id)
    plan = _checked_agent(tx, goal, proposer, run.task_id, spec)
    payload = {**_shown(tx, goal, plan), "reason": vault.masker(tx, goal.owner_user_id).text(reason)}
    title = f"{proposer.name} wants to spawn {plan.agents[0].name}"
    approval = approval_requests.ask(tx, ApprovalKind.AGENT, title, payload, goal=goal, run=run, step_id=step_id)
    _record(tx, goal, proposer, approval, plan, payload["reason"])
    return approval


def accept_plan(tx: Tx, goal: Row, approval: Row, *, standing: bool) -> None:
    proposer, root = tx.get(t.agents, goal.coordinator_agent_id), tx.get(t.tasks, goal.root_task_id)
    earlier = task_rows.planned(tx, goal)
    plan = _checked(tx, goal, proposer, root, _plan_in(approval), earlier, stored=True)
    agents = _materialize(tx, goal, proposer, approval, plan)
    ids = {row.key: row.id for row in tx.all(sa.select(t.tasks).where(t.tasks.c.approval_id == approval.id))}
    replaced = replans.predecessors(tx, goal, plan)
    task_rows.approve_tasks(tx, goal, root, plan, ids, agents, model_written=True, earlier=replaced | earlier)
    for key in approval.payload.get("kept_checks", ()):
        # As it was stored, so that its protected files are held to what they were then.
        tx.update(t.tasks, ids[key], verifier_config_json=replaced[key].verifier_config_json)
    for key in sorted(ids.keys() & earlier.keys()):
        _replace(tx, goal, earlier[key], ids[key])
    for key in approval.payload["drops"]:
        if key in earlier and earlier[key].status in ENDED_BADLY:
            task_end.drop(tx, goal, earlier[key], "agent" if standing else "person")
    if root.status == TaskStatus.PROPOSED:
        move_task(tx, goal, root, TaskStatus.APPROVED, approved_at=tx.now)
    tx.update(t.tasks, root.id, failure_reason=None)
    if goal.status in (GoalStatus.DRAFT, GoalStatus.STUCK):
        move_goal(tx, goal, GoalStatus.ACTIVE)


def _replace(tx: Tx, goal: Row, old: Row, new_id: int) -> None:
    """The successor is told what went wrong, as another attempt would be."""
    task_graph.repoint(tx, old, new_id)
    if old.status == TaskStatus.FAILED:
        tx.update(t.tasks, new_id, failure_reason=old.failure_reason)
    elif old.status == TaskStatus.DONE and (verdict := task_graph.latest_rejection(tx, goal.id)):
        reason = f"It was done once, but a later {verdict.kind} verifier rejected it: {verdict.reason}"
        tx.update(t.tasks, new_id, failure_reason=reason)


def accept_agent(tx: Tx, goal: Row, approval: Row) -> str:
    """Create the agent, and return its name."""
    proposer = authority.in_goal(tx, goal.id, approval.agent_id)
    plan = _checked_agent(tx, goal, proposer, approval.task_id, _plan_in(approval).agents[0])
    _materialize(tx, goal, proposer, approval, plan)
    return plan.agents[0].name


def helpers_of(tx: Tx, goal: Row, agent: Row) -> dict[str, int]:
    """The agents that `agent` may hand subtasks to: itself, its subagents, and those it spawned."""
    listed = set(authority.subagents_of(agent))
    parent = agent.parent_agent_id and authority.in_goal(tx, goal.id, agent.parent_agent_id)
    if parent and not parent.is_coordinator:
        listed.intersection_update(helpers_of(tx, goal, parent))
    return {
        each.name: each.id
        for each in roster.members(tx, goal.id)
        if agent.id in (each.id, each.parent_agent_id) or each.name in listed
    }


def _checked(
    tx: Tx, goal: Row, proposer: Row, root: Row, plan: PlanSpec, earlier: dict[str, Row], *, stored: bool
) -> PlanSpec:
    if root.status not in (TaskStatus.PROPOSED, TaskStatus.APPROVED):
        state = root.status.replace("_", " ")
        raise Conflict(f"The goal's work is {state}, so it takes no new tasks. Answer in plain words instead.")
    free = limits.free(tx, root.limit_keys)
    if not stored:  # a tenth stays free for review and replanning
        pairs = ((free.micros, goal.budget_micros), (free.tokens, goal.budget_tokens))
        micros, tokens = (None if left is None else left - cap // 10 for left, cap in pairs)
        free = Caps(micros, tokens)
    team = [agent.name for agent in roster.members(tx, goal.id)]
    # Listing a member by its name alone means that member, not a new agent without a prompt or tools.
    new = [agent for agent in plan.agents if agent.name not in team or agent != AgentSpec(name=agent.name)]
    plan = plan.model_copy(update={"agents": new})
    problems = [
        *plan_checks.shape_problems(plan, team, task_rows.outline(tx, goal, earlier)),
        *rules.task_problems(
            plan, free, "the goal", must_verify=goal.require_verified and root.verifier_config_json is None
        ),
    ]
    return _staffed(tx, goal, proposer, root, plan, problems, stored=stored)


def _checked_agent(tx: Tx, goal: Row, proposer: Row, task_id: int, spec: AgentSpec) -> PlanSpec:
    if "propose_agent" not in authority.granted(tx, proposer, goal).tools:
        raise Forbidden(f"{proposer.name} wasn't granted propose_agent. Do the work yourself.", code="beyond_grant")
    others = set(spec.subagents).difference(helpers_of(tx, goal, proposer))
    problems = [f"Subagent {name} is not yours to hand on. Leave it out." for name in sorted(others)]
    return _staffed(tx, goal, proposer, tx.get(t.tasks, task_id), PlanSpec(agents=[spec]), problems, stored=True)


def _staffed(
    tx: Tx, goal: Row, proposer: Row, parent: Row, plan: PlanSpec, problems: list[str], *, stored: bool
) -> PlanSpec:
    """A copy of the plan in which each agent has its model, its tier and the name that it will really have."""
    plan = PlanSpec.model_validate(vault.masker(tx, goal.owner_user_id).value(plan.model_dump()))
    names: dict[str, str] = {}
    most_steps = proposer.max_steps or goal.max_steps or DEFAULT_MAX_STEPS
    for spec in plan.agents:
        spec.model = spec.model or proposer.model or goal.model
        spec.max_steps = min(spec.max_steps, most_steps) if spec.max_steps else proposer.max_steps
        alike = _with_config_of(tx, goal, spec)
        existing = next((agent for agent in alike if _repeats(tx, goal, proposer, spec, agent)), None)
        spec.autonomy_tier = existing.autonomy_tier if existing else spec.autonomy_tier or "supervised"
        # Quarantine follows the config, so that a new name doesn't lift it.
        problems += [f"{spec.name} can't be used: {why}." for why in map(roster.unavailable, alike) if why]
        taken = [*names.values(), *(other.name for other in plan.agents if other is not spec)]
        names[spec.name] = existing.name if existing else roster.free_name(tx, goal.owner_user_id, spec.name, taken)
    _rename(plan, names)
    problems += rules.model_problems(tx, goal, proposer, parent, plan, stored=stored)
    problems += roster.ambiguous_tools(tx, goal, proposer, plan.agents)
    if problems:
        raise refuse(problems, "The proposal", code="invalid_plan")
    return plan


def _with_config_of(tx: Tx, goal: Row, spec: AgentSpec) -> Sequence[Row]:
    agents = t.agents.c
    alike = (agents.owner_user_id == goal.owner_user_id, agents.config_hash == roster.hash_of(tx, spec))
    usable = (agents.retired_at.is_(None), ~agents.is_coordinator)
    return tx.all(sa.select(t.agents).where(*alike, *usable).order_by(agents.id))


def _repeats(tx: Tx, goal: Row, proposer: Row, spec: AgentSpec, agent: Row) -> bool:
    """Whether the spec is this agent again, under its own name or the suffixed one that it got before."""
    named = spec.name in (agent.name, agent.name.rstrip("0123456789").removesuffix("-"))
    same = spec.autonomy_tier in (None, agent.autonomy_tier) and set(spec.secrets) == set(agent.secrets_json)
    # Below an agent, only its own child will do: another would escape that agent's grant.
    placed = proposer.is_coordinator or agent.parent_agent_id == proposer.id
    placed &= agent.spawn_depth <= goal.max_spawn_depth
    same &= spec.max_steps == agent.max_steps and set(spec.skills) == set(agent.skills_json)
    same &= spec.fallback_models == (agent.fallback_models_json or [])
    return bool(named and same and placed and not _brings_secrets(tx, goal, agent))


def _brings_secrets(tx: Tx, goal: Row, agent: Row) -> bool:
    """Whether a model, by quoting one of the owner's own agents, would get secrets that the goal wasn't granted."""
    if agent.parent_agent_id or agent.id in {member.id for member in roster.members(tx, goal.id)}:
        return False
    held = secrets.in_scope(tx, goal.owner_user_id, agent.id, None).values()
    return any(each.scope_type == "agent" and each.name not in goal.grant_json["secrets"] for each in held)


def _rename(plan: PlanSpec, names: dict[str, str]) -> None:
    for agent in plan.agents:
        agent.name, agent.subagents = names.get(agent.name, agent.name), [names.get(n, n) for n in agent.subagents]
    for task, _, _ in plan.walk():
        for holder in (task, task.verifier):
            if holder and holder.agent:
                holder.agent = names.get(holder.agent, holder.agent)


def _shown(tx: Tx, goal: Row, plan: PlanSpec) -> dict[str, Any]:
    """All that approving would grant."""
    return {
        "agents": [agent.model_dump() for agent in plan.agents],
        "tasks": [task.model_dump(exclude_defaults=True) for task in plan.tasks],
        "existing": [agent.name for agent in plan.agents if access.agent_named(tx, goal.owner_user_id, agent.name)],
        "budget_micros": goal.budget_micros,
        "budget_tokens": _token_limit(tx, goal, plan),
        "workdir": goal.workdir,
    }


def _token_limit(tx: Tx, goal: Row, plan: PlanSpec) -> int | None:
    """The default one is shown only if it bears on a model of this plan."""
    default: int | None = tx.get(t.limits, f"goal:{goal.id}").cap_unpriced
    models = {goal.model, *(agent.model for agent in plan.agents if agent.harness != "external")}
    if default and not all(catalog.resolve(model, tx.settings).is_billed for model in models if model):
        return default
    chosen: int | None = goal.budget_tokens
    return chosen


def _plan_in(approval: Row) -> PlanSpec:
    return PlanSpec(agents=approval.payload["agents"], tasks=approval.payload["tasks"])


def _record(tx: Tx, goal: Row, proposer: Row, approval: Row, plan: PlanSpec, reason: str) -> None:
    for agent in plan.agents:
        tx.insert(
            t.agent_proposals,
            proposer_agent_id=proposer.id,
            goal_id=goal.id,
            parent_task_id=approval.task_id,
            approval_id=approval.id,
            proposed_name=agent.name,
            proposed_model=agent.model,
            proposed_system_prompt=agent.system_prompt,
            proposed_tool_scope_json=agent.tools,
            proposed_skills_json=agent.skills,
            proposed_mcp_servers_json=agent.mcp_servers,
            proposed_subagents_json=agent.subagents,
            proposed_autonomy_tier=agent.autonomy_tier,
            reason=reason,
            status="pending",
            approval_message_id=messages.event(tx, goal, "agent.proposed", f"{proposer.name} proposes {agent.name}."),
        )


def _materialize(tx: Tx, goal: Row, proposer: Row, approval: Row, plan: PlanSpec) -> dict[str, int]:
    """Create the plan's agents, and return the ids of the whole team by name."""
    mine = t.agent_proposals.c.approval_id == approval.id
    tx.execute(t.agent_proposals.update().where(mine).values(status="approved", decided_at=tx.now))
    proposal_ids = tx.column(sa.select(t.agent_proposals.c.id).where(mine).order_by(t.agent_proposals.c.id))
    for proposal_id, spec in zip(proposal_ids, plan.agents, strict=True):
        agent = roster.create(tx, goal.owner_user_id, spec, proposer)
        if agent.config_hash != roster.hash_of(tx, spec) or not _repeats(tx, goal, proposer, spec, agent):
            raise Conflict(f"Another goal has just made an agent named {spec.name}. Approve this again.")
        roster.enlist_spawned(tx, goal, agent, proposer)
        tx.update(t.agent_proposals, proposal_id, status="materialized", materialized_agent_id=agent.id)
        messages.event(tx, goal, "agent.materialized", f"Agent {agent.name} joins, at depth {agent.spawn_depth}.")
    return {agent.name: agent.id for agent in roster.members(tx, goal.id)}
