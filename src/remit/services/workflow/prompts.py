"""The words that Remit gives to agents."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from remit.domain.grants import Grant
from remit.domain.money import Caps
from remit.domain.states import TaskStatus
from remit.domain.text import clip, one_line
from remit.services.team import roster
from remit.services.workflow import task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_RESULTS_CHARS = 48_000  # shared among the results in one brief
_MAX_LISTED = 200
_CHECKED_WITH_OTHERS = "Once all the tasks are done, the work is checked by this command"

SOLO = "Use your tools to find out what you need. Then answer plainly, and say so if you could not do it."

COORDINATOR = """\
You coordinate a team of agents. You plan; they do the work.
Call propose_plan with the fewest tasks that reach the goal: often one. An agent can look around and run its \
check, so those need no task. It sees only the goal, its own task and the results of those in its `after`. Other \
tasks run at the same time, in the same folder. Give an agent the tools that it needs, and autonomy_tier \
"assisted" if it should write files without asking.
propose_plan returns when there is news. If a task failed, propose only what is still needed: a task with its key \
replaces it and keeps its verifier, and otherwise it is dropped with all that waited for it. If the goal can't be \
reached, say why and stop. When all is done, sum up the outcome in a few sentences."""

REVIEWER = "You check other agents' work. You trust what you can see for yourself, not what they report."


def _sections(*sections: tuple[str, str | None]) -> str:
    return "\n\n".join(f"{heading}:\n{text.strip()}" for heading, text in sections if text)


def _what(row: Row) -> str:
    return row.title if row.description in ("", row.title) else f"{row.title}\n{row.description}"


def _goal(goal: Row) -> str:
    # A title made by cutting the description short adds nothing to it.
    return goal.description if " ".join(goal.description.split()).startswith(goal.title.rstrip("…")) else _what(goal)


def results(tasks: Sequence[Row]) -> str:
    share = max(200, _RESULTS_CHARS // max(len(tasks), 1))
    lines = [f"- {task.key} ({one_line(task.title)}){_outcome(task, share)}" for task in tasks[:_MAX_LISTED]]
    return "\n".join(lines + ([f"- and {len(tasks) - _MAX_LISTED} more"] if len(tasks) > _MAX_LISTED else []))


def _outcome(task: Row, limit: int) -> str:
    if task.status == TaskStatus.DONE:
        return f": {clip(task.result or 'done', limit)}"
    return f" is {task.status}" + (f": {clip(task.failure_reason, limit)}" if task.failure_reason else "")


def _context(goal: Row, task: Row) -> list[tuple[str, str | None]]:
    above = [
        f"- {node['title']}"
        + (f" (accepted if: {node['acceptance_criteria']})" if "acceptance_criteria" in node else "")
        for depth, node in enumerate(task.ancestry_json)
        if depth or "acceptance_criteria" in node
    ]
    return [("The team's goal", _goal(goal)), ("This task is part of", "\n".join(above))]


def _command(check: Mapping[str, Any] | None) -> str | None:
    return None if check is None else check["cmd"] + (f"\n(in the folder {check['cwd']})" if check["cwd"] else "")


def work(goal: Row, task: Row, before: Sequence[Row], check: Mapping[str, Any] | None) -> str:
    judged = (
        "It is checked by this command" if task_graph.command_of(task.verifier_config_json) else _CHECKED_WITH_OTHERS
    )
    earlier = None
    if task.failure_reason:
        earlier = task.failure_reason + (f"\nIts result was: {clip(task.result, 4000)}" if task.result else "")
    return _sections(
        *_context(goal, task),
        ("Results of the tasks before yours", results(before)),
        ("Your task", _what(task)),
        ("It is accepted if", task.acceptance_criteria),
        (judged, _command(check)),
        ("The last attempt was not accepted", earlier),
    )


def review(tx: Tx, goal: Row, task: Row) -> str:
    calls = sa.select(t.steps.c.tool_name, t.steps.c.is_error).join(t.runs).order_by(t.steps.c.step_index)
    mine = (t.runs.c.task_id == task.id, t.runs.c.attempt == task.attempts, t.runs.c.role == "work")
    made = tx.all(calls.where(*mine, t.steps.c.step_type == "tool_result").limit(_MAX_LISTED))
    record = ", ".join(call.tool_name + " (failed)" * call.is_error for call in made) or "none"
    return _sections(
        *(_context(goal, task) if task.parent_task_id else []),
        ("The task to check", _what(task)),
        ("It is accepted if", task.acceptance_criteria or "It does what the task says."),
        ("What was reported", clip(task.result or "", _RESULTS_CHARS)),
        ("Tool calls on record", None if task.is_group else record),
        ("Your task", "Check the work itself, not only the report. Then call verify_task with your verdict."),
    )


def planning(tx: Tx, goal: Row, root: Row, news: str | None) -> str:
    grant = Grant.load(goal.grant_json)
    team = [
        f"- {agent.name} (tools: {', '.join(agent.tool_scope_json) or 'none'}): {one_line(agent.system_prompt, 200)}"
        for agent in roster.members(tx, goal.id)
    ]
    offer = [
        f"{label}: {', '.join(sorted(names))}"
        for label, names in (
            ("tools", grant.tools),
            ("mcp_servers", grant.mcp_servers),
            ("secrets", grant.secrets),
            ("skills", grant.skills),
            ("harnesses", grant.harnesses),
            ("models", grant.models if len(grant.models) > 1 else ()),
        )
        if names
    ]
    offer += [f"autonomy_tier: at most {grant.tier}", f"budget: {Caps(goal.budget_micros, goal.budget_tokens)} in all"]
    verifier = root.verifier_config_json
    if check := task_graph.command_of(verifier):
        offer.append("verifier: {cmd: the goal's own command}, for a task that should make it pass by itself")
    rule = "Every task needs a command or peer verifier." if goal.require_verified and not verifier else None
    return _sections(
        ("You may hand out", "\n".join(offer)),
        ("Agents that you can use by name, without proposing them", "\n".join(team)),
        ("The goal", _goal(goal)),
        ("It is accepted if", root.acceptance_criteria),
        ("It is checked by this command", _command(check)),
        ("Rule", rule),
        ("What has happened", news),
    )


def task_statuses(tx: Tx, goal: Row) -> str:
    """Where each planned task stands."""
    planned = (t.tasks.c.goal_id == goal.id, t.tasks.c.id != goal.root_task_id, ~t.tasks.c.superseded)
    return results(tx.all(sa.select(t.tasks).where(*planned, ~t.tasks.c.is_group).order_by(t.tasks.c.id)))
