"""Live events, read from the database. So any server can stream any goal, and a stream resumes where it stopped."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query
from fastapi.sse import EventSourceResponse, ServerSentEvent

from remit.domain.errors import RemitError
from remit.domain.ids import MAX_ID
from remit.domain.states import LIVE_GOAL, LIVE_RUN
from remit.interfaces.http import guard
from remit.interfaces.http.caller import Caller, Who
from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.services.operations import goals, runs
from remit.store.transaction import Tx

router = APIRouter(tags=["events"])
_POLL_SECONDS = 0.5
# Between reads, however busy the database is. The longer one follows a read that found only others' commits.
_REST_SECONDS, _QUIET_REST_SECONDS = 0.05, 0.25
_BATCH = 200
# The next events with their ids, and the status of their subject if no more will follow.
News = tuple[Sequence[tuple[int, views.View]], str | None]


def _goal_news(tx: Tx, actor: Actor, ref: str, after: str | None) -> News:
    status = access.goal(tx, actor, ref).status  # first, so that a final status means that the page misses nothing
    page = goals.channel(tx, actor, ref, after, _BATCH)
    return [(each.id, each) for each in page.items], None if page.next or status in LIVE_GOAL else status


def _run_news(tx: Tx, actor: Actor, ref: str, after: str | None) -> News:
    status = access.run(tx, actor, ref).status
    page = runs.steps(tx, actor, ref, after, _BATCH)
    return [(each.step_index, each) for each in page.items], None if page.next or status in LIVE_RUN else status


async def _start(
    after: Annotated[int | None, Query(ge=0, le=MAX_ID, description="Start after the event with this id.")] = None,
    last_event_id: Annotated[int | None, Header(ge=0, le=MAX_ID, description="The same. It wins.")] = None,
) -> str | None:
    start = after if last_event_id is None else last_event_id
    return None if start is None else str(start)


# These are dependencies, which run before the stream starts, while a refusal can still be a status.
async def _visible_goal(goal_id: str, who: Who) -> str:
    return str((await who.read(access.goal, goal_id)).id)


async def _visible_run(run_id: str, who: Who) -> str:
    return str((await who.read(access.run, run_id)).id)


Start = Annotated[str | None, Depends(_start)]


@router.get("/goals/{goal_id}/events", response_class=EventSourceResponse)
async def goal_events(
    who: Who, goal: Annotated[str, Depends(_visible_goal)], start: Start
) -> AsyncIterator[ServerSentEvent]:
    """Each message of the goal's channel. An event named `end` follows the last."""
    async for event in _stream(who, _goal_news, goal, start):
        yield event


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def run_events(
    who: Who, run: Annotated[str, Depends(_visible_run)], start: Start
) -> AsyncIterator[ServerSentEvent]:
    """Each step of the run. An event named `end` follows the last."""
    async for event in _stream(who, _run_news, run, start):
        yield event


async def _stream(
    who: Caller, news: Callable[[Tx, Actor, str, str | None], News], ref: str, after: str | None
) -> AsyncIterator[ServerSentEvent]:
    loop, changed = asyncio.get_running_loop(), asyncio.Event()
    listening = who.storage.db.changes.listening(lambda: changed.is_set() or loop.call_soon_threadsafe(changed.set))
    # When access or the database is lost the stream just closes. The client's next request is told why.
    with listening, contextlib.suppress(RemitError):
        while not who.request.app.state.closing:
            changed.clear()
            events, ending = await who.read(news, ref, after)
            if events:
                await guard.identify(who.request)  # the key may have been revoked since the stream began
            for event_id, view in events:
                after = str(event_id)
                yield ServerSentEvent(data=view, id=after)
            if ending:
                yield ServerSentEvent(data={"status": ending}, event="end")
                return
            if len(events) < _BATCH:
                await asyncio.sleep(_REST_SECONDS if events else _QUIET_REST_SECONDS)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(changed.wait(), _POLL_SECONDS)
