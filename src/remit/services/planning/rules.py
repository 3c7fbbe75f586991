"""The rules that a plan must meet, whoever wrote it, and the further ones for a model's."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import PurePath

from remit.domain import person_only, plan_checks
from remit.domain.errors import Invalid
from remit.domain.grants import Grant
from remit.domain.money import Caps
from remit.domain.specs import AgentSpec, PlanSpec, VerifierSpec
from remit.services.core import protected_files
from remit.services.team import authority, roster
from remit.services.workflow import task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def task_problems(plan: PlanSpec, available: Caps, holder: str, *, must_verify: bool) -> Iterator[str]:
    yield from plan_checks.budget_problems(plan.tasks, available, holder)
    for task, _, _ in plan.walk():
        yield from protected_files.path_problems(f"Task {task.key}", task.verifier)
    if must_verify:
        for key in plan_checks.unverified(plan.tasks):
            yield f"Task {key} has no verifier, and this goal requires one. Give it a command or peer verifier."


def agent_problems(tx: Tx, agents: Sequence[AgentSpec], grant: Grant, caps: Caps, granter: str) -> Iterator[str]:
    for agent in agents:
        if beyond := authority.asked_by(agent).beyond(grant):
            yield f"Agent {agent.name} asks for more than {granter} has: {'; '.join(beyond)}."
        elif agent.model and agent.harness != "external":
            try:
                authority.require_prices(tx, [agent.model, *agent.fallback_models], caps)
            except Invalid as error:
                yield f"Agent {agent.name}: {error.message}"


def reviewer_problems(tx: Tx, plan: PlanSpec, existing: Iterable[Row], above: Collection[str]) -> Iterator[str]:
    spawners = {agent.name: [each.name for each in authority.lineage(tx, agent)] for agent in existing}
    return plan_checks.reviewer_problems(plan, above, spawners)


def size_problems(tx: Tx, agents: int, tasks: int) -> Iterator[str]:
    for count, noun, setting in ((agents, "agents", "max_agents_per_goal"), (tasks, "tasks", "max_tasks_per_goal")):
        if count > (cap := getattr(tx.settings, setting)):
            yield f"The goal would have {count:,} {noun}, and the limit is {cap:,} ({setting}). Use fewer."


def as_owners_check(root: Row, verifier: VerifierSpec | None) -> VerifierSpec | None:
    """The verifier with the owner's folder, time limit and `editable`, if it repeats the goal's own command."""
    owners = task_graph.command_of(root.verifier_config_json)
    if not (owners and verifier and verifier.cmd):
        return None
    elsewhere = verifier.cwd and PurePath(verifier.cwd) != PurePath(owners["cwd"] or "")
    if verifier.cmd.strip() != owners["cmd"].strip() or elsewhere:
        return None
    terms = {name: owners[name] for name in ("cmd", "cwd", "timeout_sec")}
    return verifier.model_copy(update={**terms, "editable": root.verifier_config_json.get("editable", [])})


def model_problems(
    tx: Tx, goal: Row, proposer: Row, parent: Row, plan: PlanSpec, *, stored: bool = False
) -> Iterator[str]:
    """For a plan below `parent`. Checked at the proposal and again at the approval, when its tasks are `stored`."""
    grant = authority.granted(tx, proposer, goal)
    granter = "the goal" if proposer.is_coordinator else proposer.name
    tasks = [task for task, _, _ in plan.walk()]
    priced = next((task.caps for task in tasks if task.caps.needs_price), Caps())
    yield from person_only.problems(plan)
    yield from agent_problems(tx, plan.agents, grant, priced, granter)
    team = {agent.name: agent for agent in roster.members(tx, goal.id)}
    reviewers = [tx.get(t.agents, agent_id).name for agent_id in task_graph.reviewers_over(tx, parent)]
    yield from reviewer_problems(tx, plan, team.values(), reviewers)
    for name in sorted(team.keys() & {task.agent for task in tasks}):
        if why := roster.unavailable(team[name]):
            yield f"The work can't be staffed: {why}."
    new = [agent for agent in plan.agents if agent.name not in team]
    if new and proposer.spawn_depth + 1 > goal.max_spawn_depth:
        yield (
            f"A new agent would be at depth {proposer.spawn_depth + 1}, and the goal allows {goal.max_spawn_depth}. "
            "Use the agents that exist, or do the work yourself."
        )
    if "shell" not in grant.tools:
        commands = [f"Agent {agent.name}" for agent in new if agent.command]
        root = tx.get(t.tasks, goal.root_task_id)
        checked = (task for task in tasks if task.verifier and task.verifier.cmd)
        commands += [f"Task {task.key}" for task in checked if not as_owners_check(root, task.verifier)]
        remedy = "Leave the command out"
        if owners := task_graph.command_of(root.verifier_config_json):
            remedy += f", or use exactly the goal's own: {owners['cmd']}"
        for place in commands:
            yield f"{place}: a command needs the shell tool, which {granter} doesn't have. {remedy}."
    mine = (t.tasks.c.goal_id == goal.id, t.tasks.c.created_by_agent_id.is_not(None))
    proposed = tx.count(t.tasks, *mine) + (0 if stored else len(tasks))
    if proposed > (cap := tx.settings.max_proposed_tasks_per_goal):
        yield f"Agents may create {cap} tasks in one goal, and this would make {proposed}. Use fewer, larger tasks."
    yield from size_problems(tx, len(team) + len(new), 0)
