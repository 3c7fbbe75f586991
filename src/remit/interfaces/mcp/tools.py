"""The tools that an assistant sees. Each calls the operation that its HTTP route calls."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_type_hints

from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from remit.domain import person_only
from remit.domain.errors import Invalid
from remit.domain.parsing import refuse
from remit.domain.python_tools import PythonTools
from remit.domain.specs import GoalSpec, Label, NewAgent, Note, PlanSpec, Resource, Rules, Spec
from remit.domain.states import TaskStatus
from remit.services.core import paging, views
from remit.services.core.actors import Actor
from remit.services.operations import claim_tools, claims, goals, tasks
from remit.store.transaction import Tx

F = TypeVar("F", bound=Callable[..., views.View])


@dataclass(frozen=True)
class Call:
    tx: Tx
    actor: Actor
    python_tools: PythonTools


@dataclass(frozen=True)
class Tool:
    run: Callable[[Call, Any], views.View]
    arguments: type[Spec]
    read_only: bool


TOOLS: dict[str, Tool] = {}


def _tool(*, read_only: bool = False) -> Callable[[F], F]:
    def register(run: F) -> F:
        TOOLS[run.__name__] = Tool(run, get_type_hints(run)["given"], read_only)
        return run

    return register


# These fields say what a call is about. `exclude` keeps them out of the plan or agent that they are mixed into.
class OnGoal(Spec):
    goal_id: int | Label = Field(exclude=True, description="The goal's id or slug.")


class OnTask(Spec):
    task_id: int = Field(exclude=True)


class Repeatable(Spec):
    idempotency_key: Label | None = Field(None, exclude=True, description="A repeat with this key changes nothing.")


class Paged(Spec):
    cursor: Label | None = Field(None, description="The `next` of the page before.")
    limit: int = Field(paging.DEFAULT_LIMIT, ge=1, le=paging.MAX_LIMIT)


class NewGoal(GoalSpec, Repeatable):
    coordinate: bool = Field(True, exclude=True, description="Turn this off to plan it yourself, with propose_plan.")
    auto_approve: SkipJsonSchema[bool] = False
    allow: SkipJsonSchema[Rules] = []


class Plan(PlanSpec, OnGoal, Repeatable): ...


class Specialist(NewAgent, OnTask, Repeatable): ...


class TaskFilter(Paged):
    goal_id: int | Label | None = None
    status: Literal["ready"] | TaskStatus | None = Field(None, description="`ready` lists what you can claim now.")


class Claiming(claims.Terms, OnTask): ...


class Renewing(claims.Renewal, OnTask): ...


class Submitting(claims.Submission, OnTask): ...


class Failing(claims.Failure, OnTask): ...


class Verifying(claims.Judgement, OnTask): ...


class Requesting(Resource, OnTask): ...


class Writing(Note):
    task_id: int | None = Field(None, description="For an agent: the task that you hold.")
    goal_id: int | Label | None = Field(None, description="For a goal's owner: the goal whose team to write to.")


class Reading(Paged):
    task_id: int | None = Field(None, description="The task that you hold, for its unread messages.")
    goal_id: int | Label | None = Field(None, description="A goal, for its whole channel, oldest first.")


@_tool()
def create_goal(call: Call, given: NewGoal) -> views.Goal:
    """Hand Remit a goal and a budget in dollars, with a person's key.

    Without tasks, a coordinator plans it and that person approves the plan. With tasks, they start at once.
    """
    if given.auto_approve or given.allow:
        key = "allow" if given.allow else "auto_approve"
        raise Invalid(f"{key}: an assistant can't approve in advance. Leave it out, and a person will decide.")
    if problems := list(person_only.problems(given)):
        raise refuse(problems)
    return goals.create(call.tx, call.actor, given, call.python_tools, given.coordinate)


@_tool(read_only=True)
def get_goal(call: Call, given: OnGoal) -> views.Goal:
    """A goal's status, spend and tasks, with their results."""
    return goals.get(call.tx, call.actor, given.goal_id)


@_tool()
def propose_plan(call: Call, given: Plan) -> views.Approval:
    """Propose tasks and agents for a goal that was created with coordinate off. A person approves them."""
    return goals.propose_plan(call.tx, call.actor, given.goal_id, given)


@_tool()
def propose_agent(call: Call, given: Specialist) -> views.Approval:
    """Ask for a new specialist below you, for the task that you hold. It can have only what you have."""
    return claim_tools.propose_agent(call.tx, call.actor, given.task_id, given)


@_tool(read_only=True)
def list_tasks(call: Call, given: TaskFilter) -> views.Page[views.Task]:
    """Tasks of your goals. Ask for status `ready` to find work, and `awaiting_verification` to find work to check."""
    if given.status == "ready":
        return claims.ready_tasks(call.tx, call.actor, given.goal_id, given.cursor, given.limit)
    return tasks.page(call.tx, call.actor, given.goal_id, given.status, given.cursor, given.limit)


@_tool(read_only=True)
def get_task(call: Call, given: OnTask) -> views.TaskDetail:
    """A task's description, acceptance criteria, result and verdicts."""
    return tasks.get(call.tx, call.actor, given.task_id)


@_tool()
def claim_task(call: Call, given: Claiming) -> claims.Claim:
    """Take a ready task, and do what its `brief` says. Submit or renew before `expires_at`, or you lose it."""
    return claims.claim(call.tx, call.actor, given.task_id, given)


@_tool()
def renew_claim(call: Call, given: Renewing) -> claims.Claim:
    """Keep your claim for longer. If `has_messages` is set, call read_messages."""
    return claims.renew(call.tx, call.actor, given.task_id, given)


@_tool()
def submit_task(call: Call, given: Submitting) -> views.TaskDetail:
    """Hand in your result. The task's verifier checks it. If that rejects it, the task can be claimed again."""
    return claims.submit(call.tx, call.actor, given.task_id, given)


@_tool()
def fail_task(call: Call, given: Failing) -> views.TaskDetail:
    """Give up the task that you hold, because it can't be done. Say why."""
    return claims.fail(call.tx, call.actor, given.task_id, given)


@_tool()
def verify_task(call: Call, given: Verifying) -> views.TaskDetail:
    """Give your verdict on another agent's work. Check the work itself against the criteria from get_task."""
    return claims.verify(call.tx, call.actor, given.task_id, given)


@_tool()
def request_resource(call: Call, given: Requesting) -> claim_tools.Sent:
    """Ask the owner for a secret that your task needs. Its value reaches only processes that Remit starts."""
    return claim_tools.request_resource(call.tx, call.actor, given.task_id, given)


@_tool(read_only=True)
def list_resources(call: Call, given: OnTask) -> views.Page[claim_tools.ResourceRequest]:
    """What was requested for a task, and what the owner decided. Values are never shown."""
    return claim_tools.resources(call.tx, call.actor, given.task_id)


@_tool()
def send_message(call: Call, given: Writing) -> claim_tools.Sent:
    """Write to another agent or post a note, from the task that you hold. Or, as its owner, write to a goal's team."""
    if given.task_id is not None:
        return claim_tools.send_message(call.tx, call.actor, given.task_id, given)
    goals.say(call.tx, call.actor, _goal(given), given.text)
    return claim_tools.Sent(detail="Sent to the goal's team.")


@_tool()
def read_messages(call: Call, given: Reading) -> views.Page[views.Message]:
    """Read what was written to your task, or all that has happened in a goal."""
    if given.task_id is not None:
        return claim_tools.take_mail(call.tx, call.actor, given.task_id)
    return goals.channel(call.tx, call.actor, _goal(given), given.cursor, given.limit)


def _goal(given: Writing | Reading) -> int | str:
    if given.goal_id is None:
        raise Invalid("Give task_id or goal_id.")
    return given.goal_id
