"""`remit runs`."""

from typing import Annotated

import typer

from remit.domain.money import dollars
from remit.domain.states import RunStatus
from remit.interfaces import launching
from remit.interfaces.cli import render
from remit.interfaces.cli.common import (
    App,
    Budget,
    BudgetTokens,
    Cursor,
    Detach,
    Json,
    Limit,
    budgeted,
    opened,
    read,
    show,
    write,
)
from remit.interfaces.cli.terminal import brief, listing, out, status
from remit.services import runs, views

app = typer.Typer()
RunId = Annotated[str, typer.Argument(metavar="ID")]


def _row(run: views.RunSummary) -> tuple[object, ...]:
    what = f"task {run.task_id}, {run.role}" if run.task_id else run.prompt
    return run.id, status(run.status), run.agent, dollars(run.cost_micros), brief(what)


HEADINGS = ("id", "status", "agent", "cost", "what")


@app.command("list")
def list_runs(
    state: Annotated[RunStatus | None, typer.Option("--status")] = None,
    goal: str | None = None,
    agent: str | None = None,
    search: Annotated[str | None, typer.Option(help="Text in the prompt.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    page = read(runs.page, status=state, goal=goal, agent=agent, search=search, cursor=cursor, limit=limit)
    show(page, as_json, listing(HEADINGS, _row, "No runs. Start one with `remit run`."))


@app.command("show")
def show_run(
    run_id: RunId,
    full: Annotated[bool, typer.Option("--full", help="Don't cut long texts.")] = False,
    as_json: Json = False,
) -> None:
    """Show a run, step by step."""
    show(read(runs.get, run_id), as_json, lambda run: render.run(run, full=full))


@app.command()
def cancel(run_id: RunId, as_json: Json = False) -> None:
    """Cancel a run for good, with its task and all below it."""
    show(write(runs.cancel, run_id), as_json, lambda run: out.print(f"Run {run.id} is cancelled."))


@app.command()
def resume(
    run_id: RunId,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    detach: Detach = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on from the last step. A budget is the new total of the limit that stopped it."""
    from remit.interfaces.cli import foreground

    change = budgeted(budget, budget_tokens)
    if detach:
        show(write(runs.resume, run_id, change), as_json, lambda run: out.print(f"Run {run.id} is {run.status}."))
        return
    with opened() as (db, actor):
        tools = foreground.register_app(db, actor, app)
        db.write(launching.resume_run, actor, run_id, change)
        foreground.finish_run(db, actor, run_id, as_json, tools)


@app.command()
def say(run_id: RunId, text: str, as_json: Json = False) -> None:
    """Write to a run. It reads the message before its next model call."""
    show(write(runs.say, run_id, text), as_json, lambda _: out.print("Sent."))
