"""The pages of statistics and evals."""

from typing import Literal

from fastapi import APIRouter, Response

from remit.evals import results
from remit.insight.stats import stats
from remit.insight.views import By
from remit.interfaces.dashboard.responses import respond, show
from remit.interfaces.http.caller import Who
from remit.interfaces.http.eval_scoring import see_through

router = APIRouter()


def _period(since: str) -> str | None:
    return None if since == "all" else since


@router.get("/insights")
async def insights_page(who: Who, by: By = "model", since: Literal["1d", "7d", "30d", "all"] = "7d") -> Response:
    return await show(who, "insights.html", stats=await who.read(stats, by, _period(since)), since=since)


@router.get("/insights/spend")
async def spend_chart(who: Who, since: Literal["1d", "7d", "14d", "30d", "all"] = "14d", low: bool = False) -> Response:
    return respond(who.request, "parts/spend.html", stats=await who.read(stats, "day", _period(since)), low=low)


@router.get("/evals")
async def evals_page(who: Who, cursor: str | None = None) -> Response:
    return await show(who, "evals.html", found=await who.read(results.page, cursor, 20), cursor=cursor)


@router.get("/evals/compare")
async def comparison_page(who: Who, before: str, after: str) -> Response:
    return await show(who, "comparison.html", found=await who.read(results.compare, before, after))


@router.get("/evals/{eval_id}")
async def eval_page(who: Who, eval_id: str, passed: bool | None = None, cursor: str | None = None) -> Response:
    found = see_through(who, await who.read(results.get, eval_id))
    trials = await who.read(results.trials, eval_id, passed, cursor)
    return await show(who, "eval.html", found=found, trials=trials, passed=passed, cursor=cursor)
