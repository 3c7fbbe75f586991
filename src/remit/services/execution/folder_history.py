"""What the rows say that agents have done in a folder, whichever goal or run they worked for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import PurePath

import sqlalchemy as sa

from remit.domain.consent import Edit, History, Interval
from remit.domain.grants import BUILTIN_TOOLS, WRITE_TOOLS
from remit.domain.states import Role, RunStatus, StepType, WorkspaceMode
from remit.services.core import consents
from remit.services.execution.program_runs import EXEC
from remit.store import tables as t
from remit.store.transaction import Row, Tx

_R, _S, _W = t.runs.c, t.steps.c, t.workspaces.c
_AGENTS = (Role.SOLO.value, Role.WORK.value, Role.REVIEW.value, Role.PLAN.value)
_WRITE_NOTHING = {*BUILTIN_TOOLS, "read_output", "read_skill", "wait", "propose_plan"} - {*WRITE_TOOLS, "shell"}
_STOPPING_SECONDS = 5  # a call that was cut short may go on a little after its run


def of(tx: Tx, folder: str) -> History:
    tx.snapshot()
    state = consents.latest_state(tx, folder)
    agreed_at = state.get("seen_at", 0)
    columns = (_W.id, _W.owner_user_id, _W.folder, _W.base_tree, _W.applied_tree, _W.changes_json)
    rows = tx.all(
        sa.select(*columns).where(_overlaps(_W.folder, folder), _W.base_tree.is_not(None)).order_by(_W.created_at)
    )
    edits = [Edit._make([*row[:-1], [each["path"] for each in row.changes_json]]) for row in rows]
    return History(edits, list(_intervals(tx, folder, agreed_at)), agreed_at, state.get("trees", {}))


def _overlaps(column: sa.ColumnElement[str], folder: str) -> sa.ColumnElement[bool]:
    """A test runner also loads files from the folders above its own."""
    inside = column.startswith(f"{folder.rstrip('/')}/", autoescape=True)
    return column.in_([folder, *map(str, PurePath(folder).parents)]) | inside


def _intervals(tx: Tx, folder: str, since: float) -> Iterator[Interval]:
    recent = _R.finished_at.is_(None) | (_R.finished_at > datetime.fromtimestamp(since - _STOPPING_SECONDS, UTC))
    in_folder = _overlaps(_R.workdir, folder), _R.workspace.is_distinct_from(WorkspaceMode.COPY.value)
    wanted = (*in_folder, _R.role.in_(_AGENTS), recent)
    began = sa.func.coalesce(t.goals.c.created_at, _R.created_at).label("began")
    runs = sa.select(_R.id, _R.harness, _R.status, _R.started_step_id, _R.finished_at, began)
    columns = (_S.id, _S.run_id, _S.step_type, _S.tool_name, _S.call_step_id, _S.started_at, _S.created_at, _S.extra)
    telling = _S.tool_name.not_in(_WRITE_NOTHING) | (_S.step_type == StepType.MESSAGE.value)
    steps = defaultdict[str, list[Row]](list)
    for step in tx.all(sa.select(*columns).join(t.runs).where(*wanted, telling).order_by(_S.run_id, _S.step_index)):
        steps[step.run_id].append(step)
    for run in tx.all(runs.outerjoin(t.goals, t.goals.c.id == _R.goal_id).where(*wanted)):
        end = run.finished_at.timestamp() if run.finished_at else math.inf
        if run.harness in ("external", EXEC):  # an external agent needs no claim to reach the folder
            yield Interval(run.began.timestamp(), end)
        elif run.harness == "builtin":
            yield from _calls(run, steps[run.id], end + _STOPPING_SECONDS)
        elif start := next((each for each in steps[run.id] if (each.extra or {}).get("started")), None):
            yield Interval(start.created_at.timestamp(), end)


def _calls(run: Row, steps: Sequence[Row], end: float) -> Iterator[Interval]:
    results = {step.call_step_id: step for step in steps if step.call_step_id}
    for call in (step for step in steps if step.step_type == StepType.TOOL_CALL):
        if (result := results.get(call.id)) is None:
            may_be_running = run.status != RunStatus.WAITING and call.tool_name != "shell"
            if may_be_running or call.id == run.started_step_id:
                yield Interval(call.created_at.timestamp(), end)
            continue
        extra = result.extra or {}
        is_recorded = call.tool_name in WRITE_TOOLS and "tree" in extra
        if not is_recorded and (start := call.created_at if "unknown_outcome" in extra else result.started_at):
            yield Interval(start.timestamp(), result.created_at.timestamp())
