"""Routes for runs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from remit.domain.attachments import PDF
from remit.domain.specs import FollowUp, RunSpec, Said
from remit.domain.states import RunStatus
from remit.interfaces.http.caller import Cursor, Limit, Who
from remit.services.core import attachments, views
from remit.services.core.paging import DEFAULT_LIMIT, MAX_LIMIT
from remit.services.core.views import Page
from remit.services.operations import contexts, forks, runs, write_offs

router = APIRouter(prefix="/runs", tags=["runs"])
_FILE_TYPES: dict[str, object] = {"image/*": {}, PDF: {}}
_FILE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; sandbox",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@router.post("", status_code=201)
async def create_run(who: Who, spec: RunSpec) -> views.Run:
    """Queue one agent on one prompt."""
    return await who.write(runs.create, spec, who.python_tools)


@router.get("")
async def list_runs(
    who: Who,
    status: RunStatus | None = None,
    goal: str | None = None,
    agent: str | None = None,
    search: Annotated[str | None, Query(max_length=500, description="Text in the prompt.")] = None,
    thread: Annotated[str | None, Query(max_length=500, description="The name of one of your threads.")] = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[views.RunSummary]:
    return await who.read(
        runs.page, status=status, goal=goal, agent=agent, search=search, thread=thread, cursor=cursor, limit=limit
    )


@router.get("/{run_id}")
async def get_run(who: Who, run_id: str) -> views.Run:
    return await who.read(runs.get, run_id)


@router.get("/{run_id}/context")
async def get_run_context(who: Who, run_id: str) -> contexts.StoredContext:
    """The data that its Python tools are given, for its owner alone. A goal's runs share the goal's."""
    return await who.read(contexts.of_run, run_id)


@router.get("/{run_id}/steps")
async def list_run_steps(who: Who, run_id: str, cursor: Cursor = None, limit: Limit = MAX_LIMIT) -> Page[views.Step]:
    return await who.read(runs.steps, run_id, cursor, limit)


@router.get("/{run_id}/attachments/{sha256}", response_class=Response, responses={200: {"content": _FILE_TYPES}})
async def get_run_attachment(who: Who, run_id: str, sha256: str) -> Response:
    """An image or PDF from the `attachments` of the run, or of one of its steps."""
    file = await who.read(attachments.get, run_id, sha256)
    # A PDF can hold scripts, so it is saved, and never opened as a page of this server.
    disposition = f'attachment; filename="{sha256[:12]}.pdf"' if file.type == PDF else "inline"
    return Response(file.data, media_type=file.type, headers={**_FILE_HEADERS, "Content-Disposition": disposition})


@router.post("/{run_id}/cancel")
async def cancel_run(who: Who, run_id: str) -> views.Run:
    return await who.write(runs.cancel, run_id)


@router.post("/{run_id}/resume")
async def resume_run(
    who: Who, run_id: str, spec: write_offs.Resumption | None = None
) -> views.Run | write_offs.Released:
    """A budget is the new total of the limit that stopped it. `write_off` is as for a goal, but for this run alone."""
    return await who.write(write_offs.resume_run, run_id, spec)


@router.post("/{run_id}/continue", status_code=201)
async def continue_run(who: Who, run_id: str, spec: FollowUp) -> views.Run:
    """Queue a new run that takes up the conversation of a finished one."""
    return await who.write(forks.continue_run, run_id, spec)


@router.post("/{run_id}/say", status_code=201)
async def say_to_run(who: Who, run_id: str, said: Said) -> views.Message:
    return await who.write(runs.say, run_id, said.text)
