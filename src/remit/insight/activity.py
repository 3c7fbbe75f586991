"""What each agent is doing now: which file, which command."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import groupby
from operator import attrgetter

import sqlalchemy as sa

from remit.domain.states import RunStatus, StepType
from remit.domain.text import one_line
from remit.services.core import access, views
from remit.services.core.actors import Actor
from remit.store import tables as t
from remit.store.transaction import Row, Tx

MAX_RUNS = 20
_LAST_STEPS = 24
_R, _S = t.runs.c, t.steps.c
_VERBS = {
    "read_file": "reading",
    "list_files": "listing",
    "search_files": "searching for",
    "write_file": "writing",
    "edit_file": "editing",
    "move_file": "moving",
    "delete_file": "deleting",
    "fetch_url": "fetching",
    **dict.fromkeys(("shell", "verify", "start", "run_check"), "running"),
}
_CHORES = {"merge": "merging the result", "apply": "writing to the folder"}
# The database picks the one argument out, since another may be a whole file.
_SUBJECT = sa.func.coalesce(
    *(_S.tool_input[name].as_string() for name in ("command", "query", "url", "path")),
    sa.case((_S.tool_name == "run_check", _R.config["check"]["cmd"].as_string())),
)
_LATEST = (
    sa.select(_R.id.label("run_id"), _R.task_id, _R.role, _R.status, _R.config["agent"].as_string().label("agent"))
    .add_columns(_S.id, _S.step_index, _S.step_type, _S.tool_name, _S.call_step_id, _S.created_at)
    .add_columns(sa.func.substr(sa.cast(_SUBJECT, sa.Text), 1, 300).label("subject"))
    .select_from(t.runs.outerjoin(t.steps, (_S.run_id == _R.id) & (_S.step_index >= _R.step_count - _LAST_STEPS)))
    .where(_R.id.in_(sa.bindparam("ids", expanding=True)))
    .order_by(_R.id, _S.step_index)
)


class Call(views.View):
    step_index: int
    created_at: datetime
    doing: str


class Activity(views.View):
    """`doing` is what the run is at now, and `calls` are its latest tool calls, oldest first."""

    run_id: str
    task_id: int | None
    agent: str
    status: RunStatus
    doing: str
    calls: list[Call]


def of_goal(tx: Tx, actor: Actor, ref: int | str, task_ids: Collection[int] = ()) -> views.Page[Activity]:
    """Up to `MAX_RUNS` of the goal's running runs, and as many of the latest runs of `task_ids`."""
    actor.require_person("watch a goal's runs")
    goal_id = access.goal(tx, actor, ref).id
    ids = tx.column(sa.select(_R.id).where(_R.goal_id == goal_id, _R.status == "running").limit(MAX_RUNS))
    if task_ids:
        latest = sa.select(_R.id, _R.goal_id).where(_R.task_id.in_(task_ids)).order_by(_R.id.desc()).limit(MAX_RUNS)
        ids += [run.id for run in tx.all(latest) if run.goal_id == goal_id]
    return views.Page(items=_of_runs(tx, ids))


def of_run(tx: Tx, actor: Actor, ref: str) -> Activity:
    return _of_runs(tx, [access.run(tx, actor, ref).id])[0]


def _of_runs(tx: Tx, ids: list[str]) -> list[Activity]:
    rows = tx.all(_LATEST, {"ids": ids}) if ids else []
    return [_activity(list(steps)) for _, steps in groupby(rows, attrgetter("run_id"))]


def _activity(steps: Sequence[Row]) -> Activity:
    calls = [step for step in steps if step.step_type == StepType.TOOL_CALL]
    answered = {step.call_step_id for step in steps}
    if current := next((call for call in calls if call.id not in answered), None):
        doing = _doing(current)
    else:
        doing = f"thinking, after {_doing(calls[-1])}" if calls else "thinking"
    run = steps[0]
    doing = _CHORES.get(run.role, doing)
    name = "the check" if run.role == "check" else "Remit" if run.role in _CHORES else run.agent or "the agent"
    return Activity.of(run, agent=name, doing=doing, calls=[Call.of(call, doing=_doing(call)) for call in calls])


def _doing(call: Row) -> str:
    subject = call.subject or ("." if call.tool_name == "list_files" else "")
    verb = _VERBS.get(call.tool_name) if subject else None
    return one_line(f"{verb or f'calling {call.tool_name}'} {subject}", 120)
