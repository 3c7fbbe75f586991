"""Routes for goals."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit.domain.specs import FollowUp, GoalSpec, Label, PlanSpec, Said, Spec
from remit.domain.states import GoalStatus
from remit.insight import activity
from remit.interfaces.dashboard import report
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT, MAX_LIMIT
from remit.services.core.views import Page
from remit.services.operations import contexts, goals, sharing, write_offs

router = APIRouter(prefix="/goals", tags=["goals"])


class NewShare(Spec):
    email: Label
    role: sharing.ShareRole


@router.post("", status_code=201)
async def create_goal(
    who: Who,
    spec: GoalSpec,
    coordinate: Annotated[bool, Query(description="If off, a goal without tasks waits for your plan.")] = True,
) -> views.Goal:
    return await who.write(goals.create, spec, who.python_tools, coordinate)


@router.get("")
async def list_goals(
    who: Who, status: GoalStatus | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[views.GoalSummary]:
    return await who.read(goals.page, status, cursor, limit)


@router.get("/{goal_id}")
async def get_goal(who: Who, goal_id: str) -> views.Goal:
    """By id, or by slug among your own."""
    return await who.read(goals.get, goal_id)


@router.get("/{goal_id}/context")
async def get_goal_context(who: Who, goal_id: str) -> contexts.StoredContext:
    """The data that its Python tools are given, for its owner alone. Its runs, subtasks and follow-ups share it."""
    return await who.read(contexts.of_goal, goal_id)


@router.get("/{goal_id}/messages")
async def list_messages(who: Who, goal_id: str, cursor: Cursor = None, limit: Limit = MAX_LIMIT) -> Page[views.Message]:
    return await who.read(goals.channel, goal_id, cursor, limit)


@router.get("/{goal_id}/activity")
async def list_activity(who: Who, goal_id: str) -> Page[activity.Activity]:
    """What up to 20 of the goal's running agents are doing now."""
    return await who.read(activity.of_goal, goal_id)


@router.get("/{goal_id}/report")
async def get_report(who: Who, goal_id: str) -> report.Report:
    """The goal as one HTML file that needs no server, and a name for that file."""
    who.actor.require_person("read a report")
    return await who.read(report.of_goal, goal_id)


@router.post("/{goal_id}/pause")
async def pause_goal(who: Who, goal_id: str) -> views.Goal:
    return await who.write(goals.pause, goal_id)


@router.post("/{goal_id}/resume")
async def resume_goal(
    who: Who, goal_id: str, spec: write_offs.Resumption | None = None
) -> views.Goal | write_offs.Released:
    """A budget is the new total. An admin who writes off another user's goal is told only what was released."""
    return await who.write(write_offs.resume_goal, goal_id, spec)


@router.post("/{goal_id}/cancel")
async def cancel_goal(who: Who, goal_id: str) -> views.Goal:
    return await who.write(goals.cancel, goal_id)


@router.post("/{goal_id}/continue", status_code=201)
async def continue_goal(who: Who, goal_id: str, spec: FollowUp) -> views.Goal:
    """Start a new goal that follows up on a finished one."""
    return await who.write(goals.continue_goal, goal_id, spec)


@router.post("/{goal_id}/say", status_code=201)
async def say_to_goal(who: Who, goal_id: str, said: Said) -> views.Message:
    return await who.write(goals.say, goal_id, said.text)


@router.post("/{goal_id}/propose-plan", status_code=201)
async def propose_plan(who: Who, goal_id: str, plan: PlanSpec) -> views.Approval:
    """Plan a goal that was created with `coordinate=false`. The plan waits for approval."""
    return await who.write(goals.propose_plan, goal_id, plan)


@router.get("/{goal_id}/shares")
async def list_shares(who: Who, goal_id: str) -> Page[sharing.Share]:
    return await who.read(sharing.page, goal_id)


@router.post("/{goal_id}/shares")
async def share_goal(who: Who, goal_id: str, share: NewShare) -> Page[sharing.Share]:
    return await who.write(sharing.share, goal_id, share.email, share.role)


@router.delete("/{goal_id}/shares/{email}")
async def unshare_goal(who: Who, goal_id: str, email: str) -> Page[sharing.Share]:
    return await who.write(sharing.unshare, goal_id, email)
