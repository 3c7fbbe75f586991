"""Waking a goal's coordinator.

Its `propose_plan` call stays open while the plan runs, at no cost, and returns when there is news.
If its run has ended, a new one starts with where things stand.
"""

from remit.domain.grants import Grant
from remit.domain.specs import AgentSpec
from remit.domain.states import Role, TaskStatus, Wait
from remit.services.queue.mail import mail_run
from remit.services.queue.runs import add_run, live_runs, task_columns
from remit.services.queue.waiting import answer_call
from remit.services.team import authority, roster
from remit.services.workflow import prompts, task_graph
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_LOOKING = ["list_files", "search_files", "read_file"]


def agent_for(tx: Tx, owner_id: str, model: str) -> Row:
    spec = AgentSpec(
        name="coordinator", system_prompt=prompts.COORDINATOR, tools=_LOOKING, model=model, autonomy_tier="supervised"
    )
    return roster.builtin(tx, owner_id, spec, is_coordinator=True)


def live_run(tx: Tx, goal: Row) -> Row | None:
    runs = live_runs(tx, t.runs.c.task_id == goal.root_task_id, t.runs.c.role == Role.PLAN.value)
    return runs[0] if runs else None


def start(tx: Tx, goal: Row, news: str | None = None) -> Row:
    agent, root = tx.get(t.agents, goal.coordinator_agent_id), tx.get(t.tasks, goal.root_task_id)
    closing = root.status == TaskStatus.DONE
    check = None if closing else task_graph.command_of(root.verifier_config_json)
    return add_run(
        tx,
        goal.owner_user_id,
        authority.spec_in(goal, agent),
        Grant.load(goal.grant_json),
        prompts.planning(tx, goal, root, news),
        agent=agent,
        config={"closing": closing, "baseline": goal.awaits_baseline, **({"check": check} if check else {})},
        **task_columns(goal, root, Role.PLAN),
    )


def wake(tx: Tx, goal: Row, news: str) -> Row:
    """Tell the coordinator of a locked goal, and return its run."""
    news = f"{news}\n{prompts.task_statuses(tx, goal)}".strip()
    run = live_run(tx, goal)
    if run is None:
        return start(tx, goal, news)
    if run.waiting_for == Wait.TASKS:
        answer_call(tx, run, news)
    else:
        mail_run(tx, run, news, copy=True)
    return tx.get(t.runs, run.id)
