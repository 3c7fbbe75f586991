"""`remit goals`."""

from typing import Annotated

import typer

from remit.domain.money import dollars
from remit.domain.states import GoalStatus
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
from remit.interfaces.cli.terminal import brief, listing, out, status, when
from remit.services import goals, views

app = typer.Typer()
GoalId = Annotated[str, typer.Argument(metavar="ID", help="A goal's id or slug.")]


def _row(goal: views.GoalSummary) -> tuple[object, ...]:
    verdict = render.verdict_word(goal.verified) if goal.status == "completed" else ""
    return goal.id, status(goal.status), verdict, dollars(goal.spent_micros), when(goal.created_at), brief(goal.title)


def _state(goal: views.Goal) -> None:
    out.print(f"Goal {goal.id} is {goal.status}.")


@app.command("list")
def list_goals(
    state: Annotated[GoalStatus | None, typer.Option("--status")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List goals, newest first."""
    headings = ("id", "status", "verdict", "cost", "created", "title")
    show(
        read(goals.page, state, cursor, limit),
        as_json,
        listing(headings, _row, "No goals. Start one with `remit delegate`."),
    )


@app.command("show")
def show_goal(goal_id: GoalId, as_json: Json = False) -> None:
    """Show a goal's task tree, verdict and cost."""
    show(read(goals.get, goal_id), as_json, render.goal)


@app.command()
def messages(goal_id: GoalId, limit: Limit = 1000, cursor: Cursor = None, as_json: Json = False) -> None:
    """Show a goal's channel: every transition, and all that was said."""

    def row(message: views.Message) -> tuple[object, ...]:
        return message.id, message.created_at.astimezone().strftime("%H:%M:%S"), message.sender, message.body

    show(
        read(goals.messages, goal_id, cursor, limit),
        as_json,
        listing(("id", "time", "from", "message"), row, "No messages."),
    )


@app.command()
def pause(goal_id: GoalId, as_json: Json = False) -> None:
    """Let calls in flight finish, and start nothing new."""
    show(write(goals.pause, goal_id), as_json, _state)


@app.command()
def resume(
    goal_id: GoalId,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    detach: Detach = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on from where it stopped. A budget is the new total."""
    from remit.interfaces.cli import foreground

    change = budgeted(budget, budget_tokens)
    if detach:
        show(write(goals.resume, goal_id, change), as_json, _state)
        return
    with opened() as (db, actor):
        tools = foreground.register_app(db, actor, app)
        foreground.finish_goal(db, actor, db.write(launching.resume_goal, actor, goal_id, change), as_json, tools)


@app.command()
def cancel(goal_id: GoalId, as_json: Json = False) -> None:
    """Cancel a goal for good, with every run and process below it."""
    show(write(goals.cancel, goal_id), as_json, _state)


@app.command()
def say(goal_id: GoalId, text: str, as_json: Json = False) -> None:
    """Write to the coordinator, or to every unfinished task if the plan is your own."""
    show(write(goals.say, goal_id, text), as_json, lambda _: out.print("Sent."))
