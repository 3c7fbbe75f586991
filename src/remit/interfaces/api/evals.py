"""Routes for evals."""

from fastapi import APIRouter, Response

from remit.evals import grading, junit, results, trials
from remit.evals.cases import Case, EvalSpec
from remit.evals.recordings import ImportSpec
from remit.evals.views import Eval, EvalComparison, EvalSummary, Trial
from remit.interfaces.http import eval_scoring
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core.paging import DEFAULT_LIMIT
from remit.services.core.views import Page
from remit.services.operations.write_offs import Resumption, preceding

router = APIRouter(lifespan=eval_scoring.scoring_lifespan)


@router.get("/runs/{run_id}/case", tags=["evals"], response_model_exclude_defaults=True)
async def run_as_case(who: Who, run_id: str, arguments: bool = False) -> Case:
    """A case that expects what the run did."""
    return await who.read(trials.case_from, run_id, arguments=arguments)


@router.post("/evals", tags=["evals"], status_code=201)
async def create_eval(who: Who, spec: EvalSpec) -> Eval:
    """Queue every trial. Read the eval until its `status` is no longer `running`."""
    who.actor.require_person("run an eval")  # before any folder is made
    async with grading.Folders(who.storage.db.settings, spec) as run_ids:
        return eval_scoring.see_through(who, await who.write(trials.start, spec, run_ids, who.python_tools))


@router.post("/evals/import", tags=["evals"], status_code=201)
async def import_eval(who: Who, spec: ImportSpec) -> Eval:
    """Store and score conversations that were recorded elsewhere."""
    return await who.write(trials.import_recordings, spec)


@router.get("/evals", tags=["evals"])
async def list_evals(who: Who, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT) -> Page[EvalSummary]:
    return await who.read(results.page, cursor, limit)


@router.get("/evals/{eval_id}", tags=["evals"])
async def get_eval(who: Who, eval_id: str) -> Eval:
    return eval_scoring.see_through(who, await who.read(results.get, eval_id))


@router.get("/evals/{eval_id}/trials", tags=["evals"])
async def list_trials(
    who: Who, eval_id: str, passed: bool | None = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Page[Trial]:
    return await who.read(results.trials, eval_id, passed, cursor, limit)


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
    return await who.read(results.compare, eval_id, after_id)


@router.post("/evals/{eval_id}/resume", tags=["evals"])
async def resume_eval(who: Who, eval_id: str, spec: Resumption | None = None) -> Eval:
    """A budget is the new total."""
    spec = spec or Resumption()
    resume = preceding(trials.resume, trials.write_off, spec.write_off)
    return eval_scoring.see_through(who, await who.write(resume, eval_id, spec))


@router.post("/evals/{eval_id}/cancel", tags=["evals"])
async def cancel_eval(who: Who, eval_id: str) -> Eval:
    """Trials without a score are dropped."""
    return await who.write(trials.cancel, eval_id)
