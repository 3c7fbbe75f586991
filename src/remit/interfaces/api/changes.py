"""Routes for reading, applying and undoing what was changed in a folder."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from remit.domain.specs import Label, Spec
from remit.interfaces.applying import carry_out
from remit.interfaces.http.caller import Who
from remit.services.operations import diffs
from remit.services.operations.applies import Action, Applied, Kind
from remit.services.operations.diffs import Diff

router = APIRouter(tags=["changes"])
Stat = Annotated[bool, Query(description="Only the list of files, without the patch.")]
Attempt = Annotated[int | None, Query(description="By default, the latest.")]
_AS_TEXT: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"text/plain": {}}}}}


class Destination(Spec):
    branch: Label | None = None


def _patch(diff: Diff) -> Response:
    headers = {"Remit-Masked": str(diff.masked).lower(), "Cache-Control": "no-store"}
    return Response(diff.data, headers={**headers, "X-Content-Type-Options": "nosniff"}, media_type="text/plain")


async def _write(who: Who, kind: Kind, ref: str, action: Action, to: Destination | None = None) -> Applied:
    return (await carry_out(who.storage, who.actor, kind, ref, action, to.branch if to else None, who.write)).or_raise()


@router.get("/goals/{goal_id}/diff")
async def diff_goal(who: Who, goal_id: str, stat: Stat = False) -> Diff:
    """All that has passed so far."""
    return await who.read(diffs.of_goal, goal_id, not stat)


@router.get("/goals/{goal_id}/diff.patch", **_AS_TEXT)
async def get_goal_patch(who: Who, goal_id: str) -> Response:
    """The bytes that `git apply` takes. The header `Remit-Masked` says whether a secret was taken out."""
    return _patch(await who.read(diffs.of_goal, goal_id))


@router.post("/goals/{goal_id}/apply")
async def apply_goal(who: Who, goal_id: str, to: Destination | None = None) -> Applied:
    """To the folder, or to a new `branch`. A 409 with the code `files_conflict` means that nothing was written."""
    return await _write(who, "goal", goal_id, "apply", to)


@router.post("/goals/{goal_id}/undo")
async def undo_goal(who: Who, goal_id: str) -> Applied:
    return await _write(who, "goal", goal_id, "undo")


@router.get("/tasks/{task_id}/diff")
async def diff_task(who: Who, task_id: str, attempt: Attempt = None, stat: Stat = False) -> Diff:
    return await who.read(diffs.of_task, task_id, attempt, not stat)


@router.get("/tasks/{task_id}/diff.patch", **_AS_TEXT)
async def get_task_patch(who: Who, task_id: str, attempt: Attempt = None) -> Response:
    return _patch(await who.read(diffs.of_task, task_id, attempt))


@router.get("/runs/{run_id}/diff")
async def diff_run(who: Who, run_id: str, stat: Stat = False) -> Diff:
    return await who.read(diffs.of_run, run_id, not stat)


@router.get("/runs/{run_id}/diff.patch", **_AS_TEXT)
async def get_run_patch(who: Who, run_id: str) -> Response:
    return _patch(await who.read(diffs.of_run, run_id))


@router.post("/runs/{run_id}/apply")
async def apply_run(who: Who, run_id: str, to: Destination | None = None) -> Applied:
    """For a fork, which works in a copy, or for a run that was undone."""
    return await _write(who, "run", run_id, "apply", to)


@router.post("/runs/{run_id}/undo")
async def undo_run(who: Who, run_id: str) -> Applied:
    return await _write(who, "run", run_id, "undo")
