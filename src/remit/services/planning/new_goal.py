"""Creating a goal: its grant, its root task, and either its owner's plan or its coordinator."""

import functools
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace

from remit.domain import allow_rules, plan_checks
from remit.domain.errors import Invalid
from remit.domain.grants import GOAL_TOOLS, READ_TOOLS, TASK_TOOLS, Grant
from remit.domain.ids import new_id
from remit.domain.money import Caps
from remit.domain.parsing import refuse
from remit.domain.python_tools import NO_PYTHON_TOOLS, PythonTools
from remit.domain.specs import AgentSpec, GoalSpec, VerifierSpec, chosen_tools
from remit.domain.states import GoalStatus, TaskStatus
from remit.domain.text import slugify
from remit.providers import catalog
from remit.services.core import access, messages, protected_files, vault
from remit.services.core.actors import Actor
from remit.services.money import limits
from remit.services.planning import rules, task_rows, workspace_mode
from remit.services.queue.transitions import move_goal, move_task
from remit.services.team import authority, roster
from remit.services.workflow import coordinator, prompts
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_ROOT_ATTEMPTS = 3


def create(
    tx: Tx, actor: Actor, spec: GoalSpec, python_tools: PythonTools = NO_PYTHON_TOOLS, *, coordinate: bool = True
) -> Row:
    """With `coordinate` off, a goal without tasks waits for a plan from outside."""
    actor.require_person("create a goal")
    trace_id = new_id()
    workdir = authority.choose_workdir(tx, actor, spec.workdir, trace_id)
    problems: list[str] = []
    spec = spec.model_copy(update={"agents": _team(tx, actor, spec, workdir, problems)})
    # A plan whose agents all have their models needs none of its own.
    named = spec.model or tx.settings.model or next((agent.model for agent in spec.agents if agent.model), None)
    model = authority.choose_model(tx, actor, named) if named or not spec.tasks or _needs_reviewer(spec) else ""
    caps = Caps.or_default(spec.budget, spec.budget_tokens)
    grant = _grant(tx, actor, spec, model)
    if model and not spec.tasks:
        catalog.resolve(model, tx.settings).require_price(caps)
    authority.require_prices(tx, spec.fallback_models, caps)
    problems += _problems(tx, actor, spec, grant, caps, python_tools)
    if problems:
        raise refuse(problems, "The plan", code="invalid_plan")

    planned_outside = not (spec.tasks or coordinate)
    writers = python_tools.that_may_write(grant.tools, spec.agents)
    workspace = workspace_mode.columns(tx, spec, grant, writers, planned_outside=planned_outside)
    for verifiers in ([_whole_check(spec)], [task.verifier for task, _, _ in spec.walk()]):
        task_rows.digests(tx, workdir, workspace.get("mode"), verifiers)  # now, so that a second try uses up no id
    goal = insert(tx, actor, spec, grant, caps, workdir, model=model, trace_id=trace_id)
    goal = workspace_mode.add(tx, goal, workspace)
    ids = roster.enlist_all(tx, goal, spec.agents, python_tools)
    root = insert_root(tx, goal, spec, ids)
    planner = None if spec.tasks else coordinator.agent_for(tx, actor.user_id, model).id
    goal = tx.update(t.goals, goal.id, root_task_id=root.id, coordinator_agent_id=planner)
    if spec.tasks:
        tasks = task_rows.insert_proposed(tx, goal, root, spec, created_by_user_id=actor.user_id)
        task_rows.approve_tasks(tx, goal, root, spec, tasks, ids, model_written=False)
        move_task(tx, goal, root, TaskStatus.APPROVED, approved_at=tx.now)
        move_goal(tx, goal, GoalStatus.ACTIVE)
        tx.settle()
    elif coordinate:
        coordinator.start(tx, goal)
    return tx.get(t.goals, goal.id)


def _team(tx: Tx, actor: Actor, spec: GoalSpec, workdir: str, problems: list[str]) -> list[AgentSpec]:
    """The plan's agents, completed, and the owner's existing ones that it only names. Faults join `problems`."""
    team = []
    for agent in spec.agents:
        existing = access.agent_named(tx, actor.user_id, agent.name) if agent.model_fields_set == {"name"} else None
        reused = existing and not existing.is_coordinator and authority.spec_of(existing)
        try:
            team.append(reused or roster.complete_spec(tx, actor, agent, spec.model, workdir))
        except Invalid as error:
            problems.append(f"Agent {agent.name}: {error.message}")
            team.append(agent.model_copy(update={"model": None}))
    verifiers = [spec.verifier, *(task.verifier for task, _, _ in spec.walk())]
    named = {task.agent for task, _, _ in spec.walk()} | {verifier.agent for verifier in verifiers if verifier}
    seen: set[str | None] = {None, *(agent.name for agent in team)}
    while missing := named.union(*(agent.subagents for agent in team)) - seen:
        seen |= missing
        found = (access.agent_named(tx, actor.user_id, name) for name in sorted(filter(None, missing)))
        team += [authority.spec_of(agent) for agent in found if agent and not agent.is_coordinator]
    return team


def _whole_check(spec: GoalSpec) -> VerifierSpec | None:
    """The verifier of the goal as a whole. Criteria alone ask for a peer."""
    if spec.verifier and spec.verifier.kind != "auto":
        return spec.verifier
    return VerifierSpec(kind="peer") if spec.acceptance_criteria else None


def _needs_reviewer(spec: GoalSpec) -> bool:
    """Whether the goal as a whole is to be checked by an agent, and names none."""
    verifier = spec.verifier or VerifierSpec()
    return verifier.agent is None and bool(spec.acceptance_criteria or verifier.kind == "peer")


def _grant(tx: Tx, actor: Actor, spec: GoalSpec, model: str) -> Grant:
    others = (authority.choose_model(tx, actor, each) for each in (*spec.models, *spec.fallback_models))
    extra = Grant(
        tools=frozenset(GOAL_TOOLS if not spec.agents else READ_TOOLS if _needs_reviewer(spec) else ()),
        models=frozenset(filter(None, [model, *others])),
        mcp_servers=frozenset(spec.mcp_servers),
        secrets=frozenset(spec.secrets),
        harnesses=frozenset(spec.harnesses),
        tier="assisted",
    )
    grant = functools.reduce(operator.or_, map(authority.asked_by, spec.agents), extra)
    tools = (
        grant.tools if spec.tools is None else frozenset(chosen_tools(spec.tools, grant.tools)).difference(TASK_TOOLS)
    )
    return replace(grant, tools=tools, tier=spec.autonomy_tier or grant.tier)


def rule_problems(spec: GoalSpec, grant: Grant, team: Iterable[AgentSpec]) -> Iterator[str]:
    implied = {"create_subtasks" for agent in team if agent.subagents}  # listing subagents grants it
    return allow_rules.grant_problems(spec.allow, replace(grant, tools=grant.tools | implied))


def _problems(
    tx: Tx, actor: Actor, spec: GoalSpec, grant: Grant, caps: Caps, python_tools: PythonTools
) -> Iterator[str]:
    tasks = [task for task, _, _ in spec.walk()]
    yield from rules.size_problems(tx, len(spec.agents), len(tasks))
    yield from authority.name_problems(tx, actor.user_id, grant.tools, grant.mcp_servers, python_tools)
    yield from rule_problems(spec, grant, spec.agents)
    yield from plan_checks.shape_problems(spec, (), {})
    priced = next((task.caps for task in tasks if task.caps.needs_price), caps)
    yield from rules.agent_problems(tx, spec.agents, grant, priced, "the goal")
    must_verify = spec.require_verified and _whole_check(spec) is None
    yield from rules.task_problems(spec, caps, "the goal", must_verify=must_verify)
    yield from protected_files.path_problems("The goal", spec.verifier)
    yield from protected_files.pattern_problems("keep: the", spec.keep)
    reviewer = spec.verifier and spec.verifier.agent
    if reviewer and reviewer not in {agent.name for agent in spec.agents}:
        yield f"The goal's verifier, {reviewer}, is an unknown agent. Add it to the plan."
    existing = list(filter(None, (access.agent_named(tx, actor.user_id, agent.name) for agent in spec.agents)))
    yield from (f"Agent {agent.name} is retired, for good. Use another name." for agent in existing if agent.retired_at)
    yield from rules.reviewer_problems(tx, spec, existing, [reviewer] if reviewer else [])


def insert(tx: Tx, actor: Actor, spec: GoalSpec, grant: Grant, caps: Caps, workdir: str, **values: object) -> Row:
    masker = vault.masker(tx, actor.user_id)
    title = masker.text(spec.title)
    slug = slugify(title, "goal")
    slug = f"goal-{slug}" if slug.isdigit() else slug  # a number would read as an id
    values |= {
        "workdir": workdir,
        "title": title,
        "description": masker.text(spec.description) or title,
        "owner_user_id": actor.user_id,
        "channel_id": tx.insert(t.channels, owner_user_id=actor.user_id, name=slug).id,
        "status": GoalStatus.DRAFT.value,
        "budget_micros": caps.micros,
        "budget_tokens": caps.tokens,
        "grant_json": grant.dump(),
        "fallback_models_json": spec.fallback_models or None,
        "allow_json": spec.allow or None,
        "context_json": spec.context,
        "protected_json": [
            *(spec.verifier or VerifierSpec()).protect,
            *protected_files.of_skills(workdir, grant.skills),
        ],
        "max_parallel": min(spec.max_parallel or tx.settings.max_runs_per_goal, tx.settings.max_runs_per_goal),
        "deadline_at": None if spec.timeout is None else tx.db_time() + spec.timeout,
        "updated_at": tx.now,
        "awaits_baseline": spec.has_commands,
        **spec.model_dump(include={"max_spawn_depth", "max_steps", "require_verified", "auto_approve"}),
    }
    mine = t.goals.c.owner_user_id == actor.user_id
    # Looked up first, since a refused insert would use up an id.
    goal = None if tx.exists(mine, t.goals.c.slug == slug) else tx.insert_new(t.goals, slug=slug, **values)
    suffix = 0 if goal else 1 + tx.count(t.goals, mine, t.goals.c.slug.startswith(f"{slug}-"))
    while goal is None:
        suffix += 1
        goal = tx.insert_new(t.goals, slug=f"{slug}-{suffix}", **values)
    limits.create(tx, actor.user_id, f"goal:{goal.id}", caps)
    standing = " Its owner approves, in advance, whatever stays within its grant." if spec.auto_approve else ""
    standing += f" Its owner allows calls that match: {'; '.join(spec.allow)}." if spec.allow else ""
    messages.event(tx, goal, "goal.draft", f"Goal {goal.slug} is created, with {caps}.{standing}", sender=actor)
    return goal


def insert_root(tx: Tx, goal: Row, spec: GoalSpec, team: dict[str, int]) -> Row:
    """The root task holds the coordinator's spend, and the verifier of the goal as a whole."""
    criteria = vault.masker(tx, goal.owner_user_id).text(spec.acceptance_criteria)
    check = _whole_check(spec)
    verifier = task_rows.freeze(check, team, False, task_rows.digests(tx, goal.workdir, goal.workspace, [check]))
    if verifier and _needs_reviewer(spec):
        reviewer = AgentSpec(
            name="reviewer",
            system_prompt=prompts.REVIEWER,
            tools=list(READ_TOOLS),
            model=goal.model,
            autonomy_tier="supervised",
        )
        verifier["agent_id"] = roster.builtin(tx, goal.owner_user_id, reviewer).id
    plan_checks.ancestry_below([], 0, goal.title, criteria)  # refused now, not after paying for a plan
    return tx.insert(
        t.tasks,
        goal_id=goal.id,
        key="goal",
        ancestry_json=[],
        title=goal.title,
        description=goal.description,
        acceptance_criteria=criteria,
        created_by_user_id=goal.owner_user_id,
        status=TaskStatus.PROPOSED.value,
        is_group=True,
        max_attempts=_ROOT_ATTEMPTS,
        limit_keys=[f"goal:{goal.id}"],
        verifier_config_json=verifier,
    )
