"""`remit tasks`."""

from typing import Annotated

import typer

from remit.domain.money import Caps, total
from remit.domain.states import TaskStatus
from remit.interfaces.cli import changes
from remit.interfaces.cli.common import Cursor, Json, Limit, read, show, write
from remit.interfaces.cli.render.changes import listed
from remit.interfaces.cli.render.terminal import brief, fields, listing, out, spend, status, table, text
from remit.services.core import views
from remit.services.operations import diffs, retries, tasks

app = typer.Typer()
TaskId = Annotated[str, typer.Argument(metavar="ID", help="An id from `remit tasks list`.")]
_LISTED = 10
_VERDICTS = {True: "verified", False: "rejected", None: "unverified"}


def _row(task: views.Task) -> tuple[object, ...]:
    cost = total(task.spent_micros, task.estimated_micros)
    return task.id, task.goal_id, status(task.status), task.assignee, cost, brief(task.title)


def _render(task: views.TaskDetail) -> None:
    caps, below = Caps(task.budget_micros, task.budget_tokens), task.subtree
    out.print(
        fields(
            task=f"{task.id} ({task.key}) of goal {task.goal_id}",
            title=task.title,
            status=status(task.status),
            reason=task.reason or task.failure_reason,
            assignee=task.assignee,
            attempts=f"{task.attempts} of {task.max_attempts}",
            retry_of=task.retry_of_task_id,
            after=[str(other) for other in task.after],
            description=(task.description != task.title and task.description) or None,
            accepted_if=task.acceptance_criteria,
            budget=caps if caps.limited else None,
            spent=spend(task.spent_micros, task.spent_tokens, task.estimated_micros),
            with_subtasks=spend(below.spent_micros, below.spent_tokens, below.estimated_micros)
            if below.task_count > 1
            else None,
            billing_code=task.billing_code,
            result=task.result,
        )
    )
    if task.changes:
        out.print("", listed(task.changes), sep="\n")
    if task.verdicts:
        rows = [(each.attempt, each.kind, status(_VERDICTS[each.passed]), each.reason) for each in task.verdicts]
        out.print("", table(("attempt", "verifier", "verdict", "reason"), rows))
    if task.runs:
        runs = [
            (run.id, run.role, run.attempt, status(run.status), total(run.cost_micros, run.estimated_micros))
            for run in task.runs
        ]
        out.print("", table(("run", "role", "attempt", "status", "cost"), runs))


@app.command("list")
def list_tasks(
    goal: Annotated[str | None, typer.Option(metavar="ID", help="Only the tasks of this goal.")] = None,
    state: Annotated[TaskStatus | None, typer.Option("--status", help="Only those in this state.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List tasks, newest first."""
    headings = ("id", "goal", "status", "assignee", "cost", "title")
    show(read(tasks.page, goal, state, cursor, limit), as_json, listing(headings, _row, "No tasks."))


@app.command("show")
def show_task(task_id: TaskId, as_json: Json = False) -> None:
    """Show a task with its verdicts, its runs and the cost of its subtree."""
    show(read(tasks.get, task_id), as_json, _render)


@app.command()
def diff(
    task_id: TaskId,
    attempt: Annotated[int | None, typer.Option(metavar="N", help="By default, the latest.")] = None,
    stat: changes.Stat = False,
    as_json: Json = False,
) -> None:
    """Print what a task changed, whether it passed or not, as a patch that `git apply` takes."""
    changes.diff(diffs.of_task, task_id, attempt, stat=stat, as_json=as_json)


@app.command()
def retry(
    task_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Either all of these are retried, or none is.")
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="ID", help="Retry every failed task of this goal.")] = None,
    as_json: Json = False,
) -> None:
    """Try failed tasks again, each as a linked successor."""
    if as_json and goal is None and task_ids and len(task_ids) == 1:
        show(write(tasks.retry, task_ids[0]), as_json, _render)
    else:
        show(write(retries.retry, retries.Retry(ids=[*(task_ids or ())], goal=goal)), as_json, _render_retried)


def _render_retried(found: retries.Retried) -> None:
    lines = _first([f"Task {task.id} retries task {task.retry_of_task_id}." for task in found.items], "retried")
    lines += _first([f"Not retried: {why}" for why in found.skipped.values()], "not retried")
    for goal_id in sorted({task.goal_id for task in found.items}):
        lines += [f"Goal {goal_id} is still stuck. {found.stuck[goal_id]}"] if goal_id in found.stuck else []
        lines.append(f"Go on with:  remit goals resume {goal_id}")
    out.print(text("\n".join(lines) or "The goal has no failed task to retry."), soft_wrap=True)


def _first(lines: list[str], state: str) -> list[str]:
    return lines if len(lines) <= _LISTED else [*lines[:_LISTED], f"And {len(lines) - _LISTED:,} more were {state}."]


@app.command()
def recheck(task_id: TaskId, as_json: Json = False) -> None:
    """Run a broken check again, in place of giving the verdict yourself."""

    def render(task: views.TaskDetail) -> None:
        out.print(f"Task {task.id} will be checked again. Go on with:  remit goals resume {task.goal_id}")

    show(write(tasks.recheck, task_id), as_json, render)


@app.command()
def cancel(task_id: TaskId, as_json: Json = False) -> None:
    """Cancel a task and all below it. For a failed task: let the goal go on without it."""

    def render(task: views.TaskDetail) -> None:
        ending = "is cancelled" if task.status == TaskStatus.CANCELLED else "stays failed, and is left out of its goal"
        out.print(f"Task {task.id} {ending}. Go on with:  remit goals resume {task.goal_id}")

    show(write(tasks.cancel, task_id), as_json, render)
