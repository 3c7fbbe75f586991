"""What an assistant outside Remit can ask of a goal and its team, beside claiming its tasks."""

from datetime import datetime

import sqlalchemy as sa

from remit.domain.specs import AgentSpec, NewAgent, Note, Resource
from remit.services.core import access, messages, views
from remit.services.core.actors import Actor
from remit.services.execution import decisions, team_tools
from remit.services.operations import approvals, claims
from remit.services.planning import proposals
from remit.services.queue.mail import deliver_mail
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


def propose_agent(tx: Tx, actor: Actor, ref: int | str, agent: NewAgent) -> views.Approval:
    run = claims.at_work(tx, actor, ref)
    spec = AgentSpec.model_validate(agent.model_dump(include=set(AgentSpec.model_fields)))
    approval = proposals.propose_agent(tx, tx.get(t.goals, run.goal_id), run, spec, agent.reason)
    decisions.apply_standing(tx, approval, run.auto_approve)
    return approvals.view(tx, approval.id)


def request_resource(tx: Tx, actor: Actor, ref: int | str, resource: Resource) -> Sent:
    run = claims.at_work(tx, actor, ref)
    approval = team_tools.ask_for_secret(tx, run, resource.name, resource.type, resource.reason)
    if approval is None:
        return Sent(detail="It is already granted for this task.")
    return Sent(detail=f"The owner is asked, in approval {approval.id}. List the task's resources to see the answer.")


def resources(tx: Tx, actor: Actor, ref: int | str) -> views.Page[ResourceRequest]:
    task = access.task(tx, actor, ref)[1]
    rows = tx.all(sa.select(t.resource_requests).where(_Q.task_id == task.id).order_by(_Q.id))
    return views.Page(items=[ResourceRequest.of(row, name=row.resource_name, type=row.resource_type) for row in rows])


def send_message(tx: Tx, actor: Actor, ref: int | str, note: Note) -> Sent:
    return Sent(detail=team_tools.post_note(tx, claims.at_work(tx, actor, ref), note.text, note.to))


def take_mail(tx: Tx, actor: Actor, ref: int | str) -> views.Page[views.Message]:
    """What was written to the task and not yet read. Reading puts it in the trace."""
    run = claims.at_work(tx, actor, ref)
    mail = messages.unread(tx, messages.address(run))
    deliver_mail(tx, run)
    return views.Page(items=[views.Message.of(row) for row in mail])
