"""The pages of goals, tasks, runs and approvals."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from remit.domain.states import GoalStatus, RunStatus
from remit.insight import run_comparison
from remit.insight.pages import boards, inbox
from remit.insight.why import why
from remit.interfaces.dashboard import report
from remit.interfaces.dashboard.responses import download, show
from remit.interfaces.http.caller import Who
from remit.services.operations import approvals, goals

router = APIRouter()
_GOALS = 25  # on a page, which counts the tasks of each
PageNumber = Annotated[int, Query(ge=1)]


@router.get("/")
async def home_page(who: Who, start: Literal["goal", "run"] = "goal") -> Response:
    home, model = await who.read(boards.overview), who.storage.db.settings.model
    return await show(who, "home.html", home=home, start=start, model=model, is_admin=who.actor.is_admin)


@router.get("/inbox")
async def inbox_page(
    who: Who, status: Literal["approved", "rejected"] | None = None, cursor: str | None = None
) -> Response:
    found = await (who.read(approvals.page, status=status, cursor=cursor) if status else who.read(inbox.inbox, cursor))
    return await show(who, "inbox.html", found=found, status=status, cursor=cursor)


@router.get("/approvals/{approval_id}")
async def approval_page(who: Who, approval_id: str) -> Response:
    return await show(who, "approval.html", card=await who.read(inbox.card, approval_id))


@router.get("/goals")
async def goals_page(who: Who, status: GoalStatus | None = None, cursor: str | None = None) -> Response:
    found = await who.read(goals.page, status, cursor, _GOALS)
    return await show(who, "goals.html", found=found, status=status, cursor=cursor)


@router.get("/goals/{goal_id}")
async def goal_page(
    who: Who, goal_id: str, stage: str | None = None, cursor: str | None = None, before: str | None = None
) -> Response:
    stage = stage if stage in boards.STAGES else None
    goal = await who.read(boards.goal, goal_id, stage=stage, cursor=cursor, before=before)
    return await show(who, "goal.html", goal=goal, stage=stage, cursor=cursor, before=before)


@router.get("/goals/{goal_id}/report")
async def goal_report(who: Who, goal_id: str) -> Response:
    made = await who.read(report.of_goal, goal_id)
    return download(made.name, made.html)


@router.get("/tasks/{task_id}")
async def task_page(who: Who, task_id: str, cursor: str | None = None) -> Response:
    board = await who.read(boards.task, task_id, cursor)
    return await show(who, "task.html", board=board, task=board.task, cursor=cursor)


@router.get("/runs")
async def runs_page(
    who: Who,
    status: RunStatus | None = None,
    goal: str | None = None,
    agent: str | None = None,
    search: Annotated[str | None, Query(max_length=500)] = None,
    thread: Annotated[str | None, Query(max_length=500)] = None,
    cursor: str | None = None,
) -> Response:
    asked = {"status": status, "goal": goal, "agent": agent, "search": search, "thread": thread, "cursor": cursor}
    return await show(who, "runs.html", found=await who.read(boards.run_list, **asked), **asked)


@router.get("/runs/{run_id}")
async def run_page(who: Who, run_id: str, page: PageNumber = 1) -> Response:
    board = await who.read(boards.run, run_id, page)
    return await show(who, "run.html", board=board, run=board.run, why=await who.read(why, board.run.id))


@router.get("/runs/{run_id}/steps/{step_index}")
async def step_page(who: Who, run_id: str, step_index: int) -> Response:
    return await show(
        who, "step.html", why=await who.read(why, run_id, step_index), page=step_index // boards.STEPS + 1
    )


@router.get("/runs/{run_id}/compare")
async def fork_page(who: Who, run_id: str, page: PageNumber = 1) -> Response:
    return await show(
        who, "fork.html", found=await who.read(run_comparison.compare, run_id), page=page, size=boards.STEPS
    )
