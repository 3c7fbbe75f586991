"""Routes for explanations, statistics, forks, traces and evals."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query, Response

from remit.domain.specs import Budgeted
from remit.insight import diffs, evals, grading, junit, stats, steps, tabular, trials, why
from remit.insight.cases import Case, EvalSpec
from remit.insight.recordings import ImportSpec
from remit.insight.views import By, Eval, EvalComparison, EvalSummary, RunComparison, Stats, Trial, Why
from remit.interfaces.http.caller import Caller, Cursor, Limit, Who
from remit.services import forks, spans, views
from remit.services.paging import DEFAULT_LIMIT
from remit.services.views import Page

log = logging.getLogger("remit.evals")


@contextlib.asynccontextmanager
async def _scoring(app: FastAPI) -> AsyncIterator[None]:
    app.state.scoring = {}
    yield
    for task in app.state.scoring.values():
        task.cancel()
    await asyncio.gather(*app.state.scoring.values(), return_exceptions=True)


router = APIRouter(lifespan=_scoring)


def see_through(who: Caller, found: Eval) -> Eval:
    """Score its trials here as workers end them. After a restart, the next look at the eval takes that up again."""
    scoring = who.request.app.state.scoring

    async def score() -> None:
        try:
            await grading.score(who.storage, who.actor, found.id, until=asyncio.Future())
        except Exception:
            log.exception("Scoring eval %s failed.", found.id)
        del scoring[found.id]

    if not found.finished_at and found.id not in scoring:
        scoring[found.id] = asyncio.create_task(score())
    return found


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
    return await who.read(diffs.compare, run_id, source)


@router.get("/runs/{run_id}/export", tags=["runs"])
async def export_run(who: Who, run_id: str, content: bool = False) -> dict[str, Any]:
    """The run's trace as OTLP JSON. In a goal, that is the goal's whole trace."""
    return await who.read(lambda tx, actor: spans.as_otlp(spans.of(tx, actor, run_id, content)))


@router.get("/runs/{run_id}/case", tags=["evals"], response_model_exclude_defaults=True)
async def run_as_case(who: Who, run_id: str, arguments: bool = False) -> Case:
    """A case that expects what the run did."""
    return await who.read(trials.case_from, run_id, arguments=arguments)


@router.get("/steps", tags=["runs"])
async def list_steps(
    who: Who,
    tool: str | None = None,
    inputs: Annotated[list[str] | None, Query(alias="input", description="KEY=VALUE. All must match.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.Step]:
    """Tool calls across runs, newest first."""
    return await who.read(steps.page, tool=tool, inputs=inputs or (), cursor=cursor, limit=limit)


@router.get("/stats", tags=["stats"], response_model=Stats, responses={200: {"content": {"text/csv": {}}}})
async def get_stats(
    who: Who,
    by: By = "model",
    since: Annotated[str | None, Query(description="A duration, such as 7d.")] = None,
    goal: str | None = None,
    form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Stats | Response:
    found = await who.read(stats.stats, by, since, goal)
    return Response(tabular.stats_csv(found), media_type="text/csv") if form == "csv" else found


@router.post("/evals", tags=["evals"], status_code=201)
async def create_eval(who: Who, spec: EvalSpec) -> Eval:
    """Queue every trial. Read the eval until its `status` is no longer `running`."""
    who.actor.require_person("run an eval")  # before any folder is made
    async with grading.Folders(who.storage.db.settings, spec) as run_ids:
        return see_through(who, await who.write(trials.start, spec, run_ids, who.python_tools))


@router.post("/evals/import", tags=["evals"], status_code=201)
async def import_eval(who: Who, spec: ImportSpec) -> Eval:
    """Store and score conversations that were recorded elsewhere."""
    return await who.write(trials.import_recordings, spec)


@router.get("/evals", tags=["evals"])
async def list_evals(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[EvalSummary]:
    return await who.read(evals.page, cursor, limit)


@router.get("/evals/{eval_id}", tags=["evals"])
async def get_eval(who: Who, eval_id: str) -> Eval:
    return see_through(who, await who.read(evals.get, eval_id))


@router.get("/evals/{eval_id}/trials", tags=["evals"])
async def list_trials(
    who: Who, eval_id: str, passed: bool | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Trial]:
    return await who.read(evals.trials, eval_id, passed, cursor, limit)


@router.get(
    "/evals/{eval_id}/junit",
    tags=["evals"],
    response_class=Response,
    responses={200: {"content": {"application/xml": {}}}},
)
async def get_junit(who: Who, eval_id: str) -> Response:
    return Response(await who.read(junit.report, eval_id), media_type="application/xml")


@router.get("/evals/{eval_id}/compare/{after_id}", tags=["evals"])
async def compare_evals(who: Who, eval_id: str, after_id: str) -> EvalComparison:
    return await who.read(evals.compare, eval_id, after_id)


@router.post("/evals/{eval_id}/resume", tags=["evals"])
async def resume_eval(who: Who, eval_id: str, budget: Budgeted | None = None) -> Eval:
    """A budget is the new total."""
    return see_through(who, await who.write(trials.resume, eval_id, budget))


@router.post("/evals/{eval_id}/cancel", tags=["evals"])
async def cancel_eval(who: Who, eval_id: str) -> Eval:
    """Trials without a score are dropped."""
    return await who.write(trials.cancel, eval_id)
