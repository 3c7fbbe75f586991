"""Routes for explanations, statistics, forks and traces."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from remit.insight import run_comparison, spans, stats, stats_csv, tool_calls, why
from remit.insight.views import By, RunComparison, Stats, Why
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import views
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations import forks

router = APIRouter()


@router.get("/runs/{run_id}/why", tags=["runs"])
async def explain_run(who: Who, run_id: str, step: int | None = None) -> Why:
    """Takes a step's id too. Without `step`, this explains the run's last decision."""
    return await who.read(why.why, run_id, step)


@router.post("/runs/{run_id}/fork", tags=["runs"], status_code=201)
async def fork_run(who: Who, run_id: str, spec: forks.ForkSpec) -> views.Run:
    """Queue a run that reuses the steps before `at`."""
    return await who.write(forks.create, run_id, spec)


@router.get("/runs/{run_id}/compare", tags=["runs"])
async def compare_runs(who: Who, run_id: str, source: str | None = None) -> RunComparison:
    """A fork with its source, or any run with `source`."""
    return await who.read(run_comparison.compare, run_id, source)


@router.get("/runs/{run_id}/export", tags=["runs"])
async def export_run(who: Who, run_id: str, content: bool = False) -> dict[str, Any]:
    """The run's trace as OTLP JSON. In a goal, that is the goal's whole trace."""
    return await who.read(lambda tx, actor: spans.as_otlp(spans.of(tx, actor, run_id, content)))


@router.get("/steps", tags=["runs"])
async def list_steps(
    who: Who,
    tool: str | None = None,
    inputs: Annotated[list[str] | None, Query(alias="input", description="KEY=VALUE. All must match.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.Step]:
    """Tool calls across runs, newest first."""
    return await who.read(tool_calls.page, tool=tool, inputs=inputs or (), cursor=cursor, limit=limit)


@router.get("/stats", tags=["stats"], response_model=Stats, responses={200: {"content": {"text/csv": {}}}})
async def get_stats(
    who: Who,
    by: By = "model",
    since: Annotated[str | None, Query(description="A duration, such as 7d.")] = None,
    goal: str | None = None,
    form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Stats | Response:
    found = await who.read(stats.stats, by, since, goal)
    return Response(stats_csv.stats_csv(found), media_type="text/csv") if form == "csv" else found
