"""The operations that agents call as tools, with the arguments that a model sees.

Each returns the call's result, or None if it left the run waiting or ended it.
"""

from pydantic import Field

from remit.domain.errors import Conflict
from remit.domain.specs import AgentSpec, Label, PlanSpec, Prose, Spec, TaskSpec, Words
from remit.domain.states import Wait
from remit.services import approvals, channel, endings, heartbeats, proposals, queue, teamwork, trace
from remit.store import tables as t
from remit.store.transaction import Row, Tx


def propose_plan(tx: Tx, run: Row, call: trace.Step, plan: PlanSpec) -> None:
    """Propose tasks, and any new agents that they need, for the owner to approve. Returns when there is news."""
    approvals.wait_for(tx, run, proposals.propose_plan(tx, tx.get(t.goals, run.goal_id), plan, run, call["id"]))


class NewAgent(AgentSpec):
    reason: Prose = Field("", description="Why you need it, for the owner.")


def propose_agent(tx: Tx, run: Row, call: trace.Step, agent: NewAgent) -> None:
    """Ask the owner for a new specialist below you. It can have only what you have. Returns the decision."""
    spec = AgentSpec.model_validate(agent.model_dump(exclude={"reason"}))
    approval = proposals.propose_agent(tx, tx.get(t.goals, run.goal_id), run, spec, agent.reason, call["id"])
    approvals.wait_for(tx, run, approval)


class Subtasks(Spec):
    tasks: list[TaskSpec]


def create_subtasks(tx: Tx, run: Row, call: trace.Step, subtasks: Subtasks) -> None:
    """Hand parts of your task to your subagents, or to agents that you spawned. Returns their results."""
    teamwork.create_subtasks(tx, run, subtasks.tasks, call)


class Resource(Spec):
    name: Label = Field(description="Its environment variable, such as GITHUB_TOKEN.")
    type: Label = "secret"
    reason: Words


def request_resource(tx: Tx, run: Row, call: trace.Step, resource: Resource) -> str | None:
    """Ask the owner for a secret that you lack. It reaches your commands as an environment variable."""
    approval = teamwork.request_resource(tx, run, resource.name, resource.type, resource.reason, call["id"])
    if approval is None:
        return "You already have it, as an environment variable of your commands."
    approvals.wait_for(tx, run, approval)
    return None


class Note(Spec):
    text: Words
    to: Label | None = Field(None, description="An agent's name or a task's key. Leave it out to post to the channel.")


def send_message(tx: Tx, run: Row, call: trace.Step, note: Note) -> str | None:
    """Write to another agent of this goal, or post a note for the owner."""
    try:
        return teamwork.send_message(tx, run, note.text, note.to)
    except Conflict as storm:
        channel.event(tx, tx.get(t.goals, run.goal_id), "breaker", storm.message, run_id=run.id, task_id=run.task_id)
        channel.notify(tx, run.user_id, "breaker", storm.message, goal_id=run.goal_id, run_id=run.id)
        queue.park(tx, run, Wait.RESUME, f"{storm.message} Resume it if that is intended.")
        return None


class Failure(Spec):
    reason: Words


def fail_task(tx: Tx, run: Row, call: trace.Step, failure: Failure) -> None:
    """Give the task up, because it can't be done. Say why."""
    run = trace.append(tx, run.id, [trace.result_of(call, "The task is marked as failed.")])
    endings.fail(tx, run, f"{run.config['agent']} gave up: {failure.reason}", for_good=True)


class Judgement(Spec):
    reason: Words = Field(description="What you checked and found. If you reject, say what must change.")
    passed: bool


def verify_task(tx: Tx, run: Row, call: trace.Step, judgement: Judgement) -> None:
    """Give your verdict on the work. This ends your review."""
    run = trace.append(tx, run.id, [trace.result_of(call, "The verdict is recorded.")])
    endings.give_verdict(tx, run, judgement.passed, judgement.reason)


def wait(tx: Tx, run: Row, call: trace.Step, _: Spec) -> str | None:
    """Sleep, at no cost, until the next heartbeat or a message. Use it while your task can't be finished yet."""
    if channel.unread(tx, channel.address(run)):
        return "A message came."
    heartbeats.sleep(tx, run, call["id"])
    return None
