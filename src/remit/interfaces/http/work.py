"""Routes for runs and goals."""

from typing import Annotated

from fastapi import APIRouter, Query

from remit.domain.specs import Budgeted, GoalSpec, Label, PlanSpec, RunSpec, Spec, Words
from remit.domain.states import GoalStatus, RunStatus
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.interfaces.web import report
from remit.services import goals, outside, runs, sharing, views
from remit.services.paging import DEFAULT_LIMIT, MAX_LIMIT
from remit.services.views import Page

run_routes = APIRouter(prefix="/runs", tags=["runs"])
goal_routes = APIRouter(prefix="/goals", tags=["goals"])


class Said(Spec):
    text: Words


class NewShare(Spec):
    email: Label
    role: sharing.ShareRole


@run_routes.post("", status_code=201)
async def create_run(who: Who, spec: RunSpec) -> views.Run:
    """Queue one agent on one prompt."""
    return await who.write(runs.create, spec, who.python_tools)


@run_routes.get("")
async def list_runs(
    who: Who,
    status: RunStatus | None = None,
    goal: str | None = None,
    agent: str | None = None,
    search: Annotated[str | None, Query(max_length=500, description="Text in the prompt.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.RunSummary]:
    return await who.read(runs.page, status=status, goal=goal, agent=agent, search=search, cursor=cursor, limit=limit)


@run_routes.get("/{run_id}")
async def get_run(who: Who, run_id: str) -> views.Run:
    return await who.read(runs.get, run_id)


@run_routes.get("/{run_id}/steps")
async def list_run_steps(who: Who, run_id: str, cursor: Cursor = None, limit: Limit = MAX_LIMIT) -> Page[views.Step]:
    return await who.read(runs.steps, run_id, cursor, limit)


@run_routes.post("/{run_id}/cancel")
async def cancel_run(who: Who, run_id: str) -> views.Run:
    return await who.write(runs.cancel, run_id)


@run_routes.post("/{run_id}/resume")
async def resume_run(who: Who, run_id: str, budget: Budgeted | None = None) -> views.Run:
    """A budget is the new total of the limit that stopped it."""
    return await who.write(runs.resume, run_id, budget)


@run_routes.post("/{run_id}/say", status_code=201)
async def say_to_run(who: Who, run_id: str, said: Said) -> views.Message:
    return await who.write(runs.say, run_id, said.text)


@goal_routes.post("", status_code=201)
async def create_goal(
    who: Who,
    spec: GoalSpec,
    coordinate: Annotated[bool, Query(description="If off, a goal without tasks waits for your plan.")] = True,
) -> views.Goal:
    return await who.write(outside.create_goal, spec, who.python_tools, coordinate)


@goal_routes.get("")
async def list_goals(
    who: Who, status: GoalStatus | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[views.GoalSummary]:
    return await who.read(goals.page, status, cursor, limit)


@goal_routes.get("/{goal_id}")
async def get_goal(who: Who, goal_id: str) -> views.Goal:
    """By id, or by slug among your own."""
    return await who.read(goals.get, goal_id)


@goal_routes.get("/{goal_id}/messages")
async def list_messages(who: Who, goal_id: str, cursor: Cursor = None, limit: Limit = MAX_LIMIT) -> Page[views.Message]:
    return await who.read(goals.messages, goal_id, cursor, limit)


@goal_routes.get("/{goal_id}/report")
async def get_report(who: Who, goal_id: str) -> report.Report:
    """The goal as one HTML file that needs no server, and a name for that file."""
    who.actor.require_person("read a report")
    return await who.read(report.of_goal, goal_id)


@goal_routes.post("/{goal_id}/pause")
async def pause_goal(who: Who, goal_id: str) -> views.Goal:
    return await who.write(goals.pause, goal_id)


@goal_routes.post("/{goal_id}/resume")
async def resume_goal(who: Who, goal_id: str, budget: Budgeted | None = None) -> views.Goal:
    """A budget is the new total."""
    return await who.write(goals.resume, goal_id, budget)


@goal_routes.post("/{goal_id}/cancel")
async def cancel_goal(who: Who, goal_id: str) -> views.Goal:
    return await who.write(goals.cancel, goal_id)


@goal_routes.post("/{goal_id}/say", status_code=201)
async def say_to_goal(who: Who, goal_id: str, said: Said) -> views.Message:
    return await who.write(goals.say, goal_id, said.text)


@goal_routes.post("/{goal_id}/propose-plan", status_code=201)
async def propose_plan(who: Who, goal_id: str, plan: PlanSpec) -> views.Approval:
    """Plan a goal that was created with `coordinate=false`. The plan waits for approval."""
    return await who.write(outside.propose_plan, goal_id, plan)


@goal_routes.get("/{goal_id}/shares")
async def list_shares(who: Who, goal_id: str) -> Page[sharing.Share]:
    return await who.read(sharing.page, goal_id)


@goal_routes.post("/{goal_id}/shares")
async def share_goal(who: Who, goal_id: str, share: NewShare) -> Page[sharing.Share]:
    return await who.write(sharing.share, goal_id, share.email, share.role)


@goal_routes.delete("/{goal_id}/shares/{email}")
async def unshare_goal(who: Who, goal_id: str, email: str) -> Page[sharing.Share]:
    return await who.write(sharing.unshare, goal_id, email)
