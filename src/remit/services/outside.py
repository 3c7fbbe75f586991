"""What an assistant outside Remit can ask of a goal and its team, beside claiming its tasks."""

from collections.abc import Collection
from datetime import datetime

import sqlalchemy as sa

from remit.domain.errors import Conflict
from remit.domain.specs import AgentSpec, GoalSpec, PlanSpec
from remit.domain.states import LIVE_GOAL, GoalStatus, TaskStatus
from remit.services import (
    access,
    approvals,
    channel,
    claims,
    coordinator,
    founding,
    goals,
    lifecycle,
    paging,
    proposals,
    task_views,
    teamwork,
    views,
)
from remit.services.actors import Actor
from remit.services.agent_tools import NewAgent, Note, Resource
from remit.store import tables as t
from remit.store.transaction import Tx

_T, _Q = t.tasks.c, t.resource_requests.c


class Sent(views.View):
    detail: str


class ResourceRequest(views.View):
    """A value is never shown: it reaches only the processes that Remit starts."""

    id: int
    name: str
    type: str
    reason: str
    status: str
    task_id: int
    approval_id: int
    created_at: datetime
    fulfilled_at: datetime | None


def create_goal(tx: Tx, actor: Actor, spec: GoalSpec, python_tools: Collection[str], coordinate: bool) -> views.Goal:
    return goals.view(tx, founding.create(tx, actor, spec, python_tools, coordinate=coordinate).id)


def propose_plan(tx: Tx, actor: Actor, ref: int | str, plan: PlanSpec) -> views.Approval:
    """A plan in the coordinator's place. It is checked like the coordinator's, and waits for a person."""
    goal = access.goal(tx, actor, ref, "work", lock=True)
    if goal.status not in LIVE_GOAL:
        raise Conflict(f"Goal {goal.id} is {goal.status}, which is final. Create another.", code="wrong_state")
    if goal.coordinator_agent_id is None or coordinator.live_run(tx, goal):
        planner = "its coordinator" if goal.coordinator_agent_id else "its owner"
        raise Conflict(
            f"Goal {goal.id} is planned by {planner}. To plan a goal, create it without tasks and with coordinate off.",
            code="wrong_state",
        )
    approval = proposals.propose_plan(tx, goal, plan)
    # A standing approval covers what stays within the proposer's grant, and an agent's is less than the goal's.
    approvals.apply_standing(tx, approval, goal.auto_approve and actor.is_person)
    return approvals.view(tx, approval.id)


def propose_agent(tx: Tx, actor: Actor, ref: int | str, agent: NewAgent) -> views.Approval:
    run = claims.at_work(tx, actor, ref)
    spec = AgentSpec.model_validate(agent.model_dump(include=set(AgentSpec.model_fields)))
    approval = proposals.propose_agent(tx, tx.get(t.goals, run.goal_id), run, spec, agent.reason)
    approvals.apply_standing(tx, approval, run.auto_approve)
    return approvals.view(tx, approval.id)


def ready_tasks(
    tx: Tx, actor: Actor, goal: int | str | None = None, cursor: str | None = None, limit: int = paging.DEFAULT_LIMIT
) -> views.Page[views.Task]:
    """The tasks that can be claimed now, oldest first. An agent sees those that it may take."""
    among = access.visible(tx, actor, t.goals.c.owner_user_id, t.goals.c.id)
    active = sa.select(t.goals.c.id).where(among, t.goals.c.status == GoalStatus.ACTIVE.value)
    where = [_T.goal_id.in_(active), _T.status == TaskStatus.APPROVED.value, _T.blockers == 0]
    where += [_T.parent_task_id.is_not(None)]
    if goal is not None:
        where += [_T.goal_id == access.goal(tx, actor, goal).id]
    if actor.agent_id:
        where += [sa.func.coalesce(_T.required_agent_id, actor.agent_id) == actor.agent_id]
    rows, after = paging.fetch(tx, task_views.select().where(*where), _T.id, cursor, limit, oldest_first=True)
    return views.Page(items=task_views.build(tx, rows), next=after)


def request_resource(tx: Tx, actor: Actor, ref: int | str, resource: Resource) -> Sent:
    run = claims.at_work(tx, actor, ref)
    approval = teamwork.request_resource(tx, run, resource.name, resource.type, resource.reason)
    if approval is None:
        return Sent(detail="It is already granted for this task.")
    return Sent(detail=f"The owner is asked, in approval {approval.id}. List the task's resources to see the answer.")


def resources(tx: Tx, actor: Actor, ref: int | str) -> views.Page[ResourceRequest]:
    task = access.task(tx, actor, ref)[1]
    rows = tx.all(sa.select(t.resource_requests).where(_Q.task_id == task.id).order_by(_Q.id))
    return views.Page(items=[ResourceRequest.of(row, name=row.resource_name, type=row.resource_type) for row in rows])


def send_message(tx: Tx, actor: Actor, ref: int | str, note: Note) -> Sent:
    return Sent(detail=teamwork.send_message(tx, claims.at_work(tx, actor, ref), note.text, note.to))


def take_mail(tx: Tx, actor: Actor, ref: int | str) -> views.Page[views.Message]:
    """What was written to the task and not yet read. Reading puts it in the trace."""
    run = claims.at_work(tx, actor, ref)
    mail = channel.unread(tx, channel.address(run))
    lifecycle.deliver_mail(tx, run)
    return views.Page(items=[views.Message.of(row) for row in mail])
