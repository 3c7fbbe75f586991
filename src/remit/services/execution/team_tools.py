"""The operations that agents call as tools, with the arguments that a model sees.

Each returns the call's result, or None if it left the run waiting or ended it.
"""

from datetime import timedelta

import sqlalchemy as sa

from remit.domain import plan_checks
from remit.domain.errors import Conflict, Forbidden, Invalid
from remit.domain.masking import secret_name
from remit.domain.parsing import refuse, suggest
from remit.domain.specs import (
    AgentSpec,
    Failure,
    Judgement,
    NewAgent,
    Note,
    PlanSpec,
    Resource,
    Spec,
    Subtasks,
)
from remit.domain.states import LIVE_TASK, ApprovalKind, Wait
from remit.services.core import approval_requests, messages, vault
from remit.services.core.leases import actor_of, lease_of
from remit.services.core.steps import Step, append_steps, result_of
from remit.services.execution import decisions
from remit.services.money import limits
from remit.services.planning import proposals, rules, task_rows
from remit.services.queue import heartbeats
from remit.services.queue.mail import mail_task
from remit.services.queue.waiting import park
from remit.services.team import authority, secrets
from remit.services.workflow import run_end
from remit.store import tables as t
from remit.store.transaction import Row, Tx

MAX_FAN_OUT = 20
# An agent that writes to one task this often in this long is in a loop with it.
_CHATTER, _CHATTER_WINDOW = 20, timedelta(minutes=10)
_M, _T = t.messages.c, t.tasks.c


def propose_plan(tx: Tx, run: Row, call: Step, plan: PlanSpec) -> None:
    """Propose tasks, and any new agents that they need, for the owner to approve. Returns when there is news."""
    goal = tx.get(t.goals, run.goal_id)
    decisions.wait_for(tx, run, proposals.propose_plan(tx, goal, plan, run, call["id"], standing=run.auto_approve))


def propose_agent(tx: Tx, run: Row, call: Step, agent: NewAgent) -> None:
    """Ask the owner for a new specialist below you. It can have only what you have. Returns the decision."""
    spec = AgentSpec.model_validate(agent.model_dump(exclude={"reason"}))
    approval = proposals.propose_agent(tx, tx.get(t.goals, run.goal_id), run, spec, agent.reason, call["id"])
    decisions.wait_for(tx, run, approval)


def create_subtasks(tx: Tx, run: Row, call: Step, subtasks: Subtasks) -> None:
    """Hand parts of your task to your subagents, or to agents that you spawned. Returns their results."""
    tasks = subtasks.tasks
    goal, parent = tx.get(t.goals, run.goal_id), tx.get(t.tasks, run.task_id)
    agent = authority.in_goal(tx, goal.id, run.agent_id)
    if not (authority.subagents_of(agent) or "create_subtasks" in authority.granted(tx, agent, goal).tools):
        raise Forbidden(f"{agent.name} wasn't granted create_subtasks. Do the work yourself.", code="beyond_grant")
    helpers = proposals.helpers_of(tx, goal, agent)
    # A billing code is the owner's accounting and a reputation domain, so subtasks keep their parent's.
    filled = [task.model_copy(update={"agent": task.agent or agent.name, "billing_code": None}) for task in tasks]
    plan = PlanSpec(tasks=filled)
    problems = [
        *plan_checks.shape_problems(plan, helpers, {}),
        *rules.task_problems(plan, limits.free(tx, parent.limit_keys), "your task", must_verify=False),
        *rules.model_problems(tx, goal, agent, parent, plan),
    ]
    above = [node["id"] for node in parent.ancestry_json]
    if tx.count(t.tasks, _T.id.in_(above), ~_T.is_group) + 1 > goal.max_spawn_depth:
        problems.append(f"Work may be handed down {goal.max_spawn_depth} times in this goal. Do this yourself.")
    if not 1 <= len(tasks) <= MAX_FAN_OUT or any(task.tasks for task in tasks) or parent.is_group:
        problems.append(f"Give a flat list of 1 to {MAX_FAN_OUT} subtasks, from a task that has no planned children.")
    if problems:
        raise refuse(problems, "The subtasks", code="invalid_plan")
    # A verifier's command is as good as a call to `shell`, so it asks whenever that would.
    commands = any(task.verifier and task.verifier.cmd for task in tasks)
    asks = commands and authority.acting(tx, agent, goal, parent.billing_code).tier != "autonomous"
    if asks and not decisions.gate(tx, lease_of(run), call):
        return
    ids = task_rows.insert_proposed(tx, goal, parent, plan, created_by_agent_id=agent.id)
    task_rows.approve_tasks(tx, goal, parent, plan, ids, helpers, model_written=True)
    park(tx, run, Wait.TASKS, "It waits for its subtasks.", on=call["id"])


def request_resource(tx: Tx, run: Row, call: Step, resource: Resource) -> str | None:
    """Ask the owner for a secret that you lack. It reaches your commands as an environment variable."""
    approval = ask_for_secret(tx, run, resource.name, resource.type, resource.reason, call["id"])
    if approval is None:
        return "You already have it, as an environment variable of your commands."
    decisions.wait_for(tx, run, approval)
    return None


def send_message(tx: Tx, run: Row, call: Step, note: Note) -> str | None:
    """Write to another agent of this goal, or post a note for the owner."""
    try:
        return post_note(tx, run, note.text, note.to)
    except Conflict as storm:
        messages.event(tx, tx.get(t.goals, run.goal_id), "breaker", storm.message, run_id=run.id, task_id=run.task_id)
        messages.notify(tx, run.user_id, "breaker", storm.message, goal_id=run.goal_id, run_id=run.id)
        park(tx, run, Wait.RESUME, f"{storm.message} Resume it if that is intended.")
        return None


def fail_task(tx: Tx, run: Row, call: Step, failure: Failure) -> None:
    """Give the task up, because it can't be done. Say why."""
    run = append_steps(tx, run.id, [result_of(call, "The task is marked as failed.")])
    run_end.fail(tx, run, f"{run.config['agent']} gave up: {failure.reason}", for_good=True)


def verify_task(tx: Tx, run: Row, call: Step, judgement: Judgement) -> None:
    """Give your verdict on the work. This ends your review."""
    run = append_steps(tx, run.id, [result_of(call, "The verdict is recorded.")])
    run_end.give_verdict(tx, run, judgement.passed, judgement.reason)


def wait(tx: Tx, run: Row, call: Step, _: Spec) -> str | None:
    """Sleep, at no cost, until the next heartbeat or a message. Use it while your task can't be finished yet."""
    if messages.unread(tx, messages.address(run)):
        return "A message came."
    heartbeats.sleep(tx, run, call["id"])
    return None


def ask_for_secret(tx: Tx, run: Row, name: str, kind: str, reason: str, step_id: str | None = None) -> Row | None:
    """Ask the owner for a secret. Returns the approval, or None if the run already has it."""
    name, masker = secret_name(name), vault.masker(tx, run.user_id)
    goal, agent = tx.get(t.goals, run.goal_id), authority.in_goal(tx, run.goal_id, run.agent_id)
    if name in secrets.held(tx, run, authority.granted(tx, agent, goal).secrets):
        return None
    payload = masker.value({"name": name, "type": kind, "reason": reason})
    title = f"{agent.name} asks for {name}"
    approval = approval_requests.ask(
        tx, ApprovalKind.RESOURCE, title, payload, goal=goal, run=run, step_id=step_id, needs_person=True
    )
    tx.insert(
        t.resource_requests,
        requester_agent_id=agent.id,
        task_id=run.task_id,
        approval_id=approval.id,
        resource_name=name,
        resource_type=payload["type"],
        reason=payload["reason"],
        status="pending",
        request_message_id=messages.event(
            tx, goal, "resource.requested", f"{title}: {payload['reason']}", task_id=run.task_id
        ),
    )
    return approval


def post_note(tx: Tx, run: Row, text: str, to: str | None = None) -> str:
    """Post to the channel, or write to the unfinished tasks of an agent or with a key. It never wakes the sender."""
    goal, sender = tx.get(t.goals, run.goal_id), actor_of(run)
    if to in (None, "", "owner", "coordinator"):
        body = vault.masker(tx, run.user_id).text(text)
        messages.post(
            tx, run.user_id, goal.channel_id, "message", body, task_id=run.task_id, run_id=run.id, sender=sender
        )
        return "Posted to the goal's channel."
    agent_id = sa.func.coalesce(_T.assignee_agent_id, _T.required_agent_id)
    others = sa.select(_T.id, _T.key, t.agents.c.name).outerjoin(t.agents, t.agents.c.id == agent_id)
    tasks = tx.all(others.where(_T.goal_id == goal.id, _T.status.in_(LIVE_TASK), ~_T.is_group, _T.id != run.task_id))
    targets = [task for task in tasks if to in (task.key, task.name)]
    if not targets:
        hint = suggest(str(to), {name for task in tasks[:200] for name in (task.key, task.name) if name})
        raise Invalid(f"No other unfinished task has the agent or key {to}.{hint} Leave `to` out to post a note.")
    for task in targets:
        _check_chatter(tx, goal, run, task)
    for task in targets:
        mail_task(tx, goal, task.id, text, sender, copy=task is not targets[0])
    return f"Sent to {', '.join(task.key for task in targets[:20])}."


def _check_chatter(tx: Tx, goal: Row, run: Row, task: Row) -> None:
    tripped = sa.select(sa.func.max(_M.id)).where(
        _M.channel_id == goal.channel_id, _M.kind == "breaker", _M.run_id == run.id
    )
    recent = (_M.id > (tx.scalar(tripped) or 0), _M.created_at > tx.now - _CHATTER_WINDOW)
    pair = (_M.channel_id == goal.channel_id, _M.sender_agent_id == run.agent_id, _M.recipient == f"task:{task.id}")
    if tx.count(t.messages, *recent, *pair) >= _CHATTER:
        raise Conflict(
            f"{run.config['agent']} wrote to task {task.key} {_CHATTER} times in ten minutes, which looks like a loop.",
            code="message_storm",
        )
