"""Scoring the trials of an eval that was started over HTTP."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator

from fastapi import FastAPI

from remit.evals import grading
from remit.evals.views import Eval
from remit.interfaces.http.caller import Caller

log = logging.getLogger("remit.evals")


@contextlib.asynccontextmanager
async def scoring_lifespan(app: FastAPI) -> AsyncIterator[None]:
    app.state.scoring = {}
    yield
    for task in app.state.scoring.values():
        task.cancel()
    await asyncio.gather(*app.state.scoring.values(), return_exceptions=True)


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
