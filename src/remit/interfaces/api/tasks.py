"""Routes for tasks, and for the external agents that claim them."""

from fastapi import APIRouter

from remit.domain.errors import RemitError
from remit.domain.specs import NewAgent, Note, Resource
from remit.domain.states import TaskStatus
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import claim_tools, claims, retries, tasks

router = APIRouter(prefix="/tasks", tags=["tasks"])


@router.post("/{task_id}/claim")
async def claim_task(who: Who, task_id: str, terms: claims.Terms | None = None) -> claims.Claim:
    """With an external agent's key. A 409 has the code `already_claimed`, `not_approved` or `not_ready`."""
    if who.idempotency_key:  # its record must commit, or fail, with this claim alone
        return await who.write(claims.claim, task_id, terms)
    outcome: claims.Claim | RemitError = await who.request.app.state.claims.submit(
        claims.Bid(who.actor, task_id, terms)
    )
    if isinstance(outcome, RemitError):
        raise outcome
    return outcome


@router.post("/{task_id}/renew")
async def renew_claim(who: Who, task_id: str, renewal: claims.Renewal | None = None) -> claims.Claim:
    return await who.write(claims.renew, task_id, renewal)


@router.post("/{task_id}/token", status_code=201)
async def create_gateway_token(who: Who, task_id: str) -> claims.GatewayToken:
    """For the task that you hold. Calls made with it are traced, and held to the budget. It replaces an earlier one."""
    return await who.write(claims.gateway_token, task_id)


@router.post("/{task_id}/submit")
async def submit_task(who: Who, task_id: str, submission: claims.Submission) -> views.TaskDetail:
    return await who.write(claims.submit, task_id, submission)


@router.post("/{task_id}/fail")
async def fail_task(who: Who, task_id: str, failure: claims.Failure) -> views.TaskDetail:
    return await who.write(claims.fail, task_id, failure)


@router.post("/{task_id}/verify")
async def verify_task(who: Who, task_id: str, judgement: claims.Judgement) -> views.TaskDetail:
    return await who.write(claims.verify, task_id, judgement)


@router.get("")
async def list_tasks(
    who: Who,
    goal: str | None = None,
    status: TaskStatus | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.Task]:
    return await who.read(tasks.page, goal, status, cursor, limit)


@router.get("/ready")
async def list_ready_tasks(
    who: Who, goal: str | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[views.Task]:
    """The tasks that can be claimed now, oldest first."""
    return await who.read(claims.ready_tasks, goal, cursor, limit)


@router.get("/{task_id}")
async def get_task(who: Who, task_id: str) -> views.TaskDetail:
    return await who.read(tasks.get, task_id)


@router.post("/retry", status_code=201)
async def retry_tasks(who: Who, spec: retries.Retry) -> retries.Retried:
    """Retry many tasks, or all the failed ones of a goal, in one transaction."""
    return await who.write(retries.retry, spec)


@router.post("/{task_id}/retry", status_code=201)
async def retry_task(who: Who, task_id: str) -> views.TaskDetail:
    """Returns the successor."""
    return await who.write(tasks.retry, task_id)


@router.post("/{task_id}/recheck")
async def recheck_task(who: Who, task_id: str) -> views.TaskDetail:
    """Run a check again that gave no verdict. For a goal's own check, use its `root_task_id`."""
    return await who.write(tasks.recheck, task_id)


@router.post("/{task_id}/cancel")
async def cancel_task(who: Who, task_id: str) -> views.TaskDetail:
    return await who.write(tasks.cancel, task_id)


@router.post("/{task_id}/propose-agent", status_code=201)
async def propose_agent(who: Who, task_id: str, agent: NewAgent) -> views.Approval:
    return await who.write(claim_tools.propose_agent, task_id, agent)


@router.post("/{task_id}/resources", status_code=201)
async def request_resource(who: Who, task_id: str, resource: Resource) -> claim_tools.Sent:
    return await who.write(claim_tools.request_resource, task_id, resource)


@router.get("/{task_id}/resources")
async def list_resources(who: Who, task_id: str) -> Page[claim_tools.ResourceRequest]:
    return await who.read(claim_tools.resources, task_id)


@router.post("/{task_id}/say", status_code=201)
async def send_message(who: Who, task_id: str, note: Note) -> claim_tools.Sent:
    """From the agent that holds the task, to its team."""
    return await who.write(claim_tools.send_message, task_id, note)


@router.post("/{task_id}/read-messages")
async def read_messages(who: Who, task_id: str) -> Page[views.Message]:
    """What was written to the task that you hold. Each message is returned once."""
    return await who.write(claim_tools.take_mail, task_id)
