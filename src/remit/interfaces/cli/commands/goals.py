"""`remit goals`."""

import json
from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer

from remit.domain.errors import Invalid
from remit.domain.money import total
from remit.domain.states import GoalStatus
from remit.interfaces.cli import changes
from remit.interfaces.cli.common import (
    QUEUED,
    Allow,
    App,
    Budget,
    BudgetTokens,
    Cursor,
    Detach,
    FallbackModels,
    FollowUpText,
    Json,
    Limit,
    MaxSteps,
    Message,
    OtherModel,
    Stdin,
    Timeout,
    Yes,
    budgeted,
    follow_up,
    opened,
    read,
    show,
    write,
)
from remit.interfaces.cli.render import work as render
from remit.interfaces.cli.render.terminal import brief, listing, out, status, when
from remit.interfaces.cli.render.terminal import say as tell
from remit.interfaces.cli.write_offs import WriteOff, resumed
from remit.services.core import views
from remit.services.operations import contexts, diffs, goals, sharing, write_offs
from remit.services.operations.foreground import resume_goal

app = typer.Typer()
GoalId = Annotated[str, typer.Argument(metavar="ID", help="A goal's id or slug.")]
Email = Annotated[str, typer.Argument(help="A user from `remit users list`.")]


def _row(goal: views.GoalSummary) -> tuple[object, ...]:
    verdict = render.verdict_word(goal.verified) if goal.status == "completed" else ""
    cost = total(goal.spent_micros, goal.estimated_micros)
    return goal.id, status(goal.status), verdict, cost, when(goal.created_at), brief(goal.title)


def _state(goal: views.Goal) -> None:
    out.print(f"Goal {goal.id} is {goal.status}.")


@app.command("list")
def list_goals(
    state: Annotated[
        GoalStatus | None,
        typer.Option("--status", metavar="STATE", help=f"Only those in one of: {', '.join(GoalStatus)}."),
    ] = None,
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
def diff(goal_id: GoalId, stat: changes.Stat = False, as_json: Json = False) -> None:
    """Print what has passed so far, as a patch that `git apply` takes."""
    changes.diff(diffs.of_goal, goal_id, stat=stat, as_json=as_json)


@app.command()
def apply(goal_id: GoalId, branch: changes.Branch = None, as_json: Json = False) -> None:
    """Merge what has passed into the folder, around your own edits. On a conflict it writes nothing, and exits 3."""
    changes.carry_out("goal", goal_id, "apply", branch, as_json)


@app.command()
def undo(goal_id: GoalId, as_json: Json = False) -> None:
    """Take the goal's change out of the folder. On a conflict it writes nothing, and exits 3."""
    changes.carry_out("goal", goal_id, "undo", None, as_json)


@app.command()
def messages(goal_id: GoalId, limit: Limit = 1000, cursor: Cursor = None, as_json: Json = False) -> None:
    """Show a goal's channel: every transition, and all that was said."""

    def row(message: views.Message) -> tuple[object, ...]:
        return message.id, message.created_at.astimezone().strftime("%H:%M:%S"), message.sender, message.body

    show(
        read(goals.channel, goal_id, cursor, limit),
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
    write_off: WriteOff = False,
    detach: Detach = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on from where it stopped. A budget is the new total."""
    from remit.interfaces.cli import foreground

    change, release = budgeted(budget, budget_tokens), write_offs.of_goal if write_off else None
    with opened() as (db, actor):
        if detach:
            queue = write_offs.resume_goal_if_live if write_off else goals.resume
            show(resumed(db, actor, release, queue, goal_id, change, as_json), as_json, _state)
            return
        tools = foreground.register_app(db, actor, app)
        taken = resumed(db, actor, release, resume_goal, goal_id, change, as_json)
        foreground.finish_goal(db, actor, taken, as_json, tools)


@app.command("continue")
def continue_goal(
    goal_id: GoalId,
    text: FollowUpText,
    model: OtherModel = None,
    fallback_models: FallbackModels = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    yes: Yes = False,
    allow: Allow = None,
    stdin: Stdin = None,
    detach: Detach = False,
    timeout: Timeout = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Follow up on a finished goal, in a new goal with its folder, team, grant and check, and its own budget."""
    from remit.interfaces.cli import foreground
    from remit.services.operations import foreground as operations

    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "timeout": timeout}
    spec = follow_up(text, stdin, allow, model=model, fallback_models=fallback_models, auto_approve=yes, **limits)
    if detach:
        show(write(goals.continue_goal, goal_id, spec), as_json, lambda goal: print(goal.id))
        tell(QUEUED)
        return
    with opened() as (db, actor):
        tools = foreground.register_app(db, actor, app)
        foreground.finish_goal(db, actor, db.write(operations.continue_goal, actor, goal_id, spec), as_json, tools)


@app.command()
def cancel(goal_id: GoalId, as_json: Json = False) -> None:
    """Cancel a goal for good, with every run and process below it."""
    show(write(goals.cancel, goal_id), as_json, _state)


@app.command()
def say(goal_id: GoalId, text: Message, as_json: Json = False) -> None:
    """Write to every unfinished task, and to the coordinator if there is one."""
    show(write(goals.say, goal_id, text), as_json, lambda _: out.print("Sent."))


class Written(views.View):
    path: Path


@app.command()
def report(
    goal_id: GoalId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="By default, goal-ID-SLUG.html here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the goal, with its tasks, verdicts and traces, as one HTML file that needs no server."""
    from remit.interfaces.dashboard.report import of_goal

    made = read(of_goal, goal_id)
    path = output or Path(made.name)
    try:
        path.write_text(made.html, encoding="utf-8")
    except OSError as error:
        raise Invalid(f"The report can't be written to {path}: {error.strerror}. Pass another --output.") from None
    show(Written(path=path), as_json, lambda written: print(written.path))


def _shares(page: views.Page[sharing.Share]) -> None:
    listing(("email", "role"), attrgetter("email", "role"), "It is shared with nobody.")(page)


@app.command()
def share(
    goal_id: GoalId,
    email: Email,
    role: Annotated[sharing.ShareRole, typer.Option(help="An approver also decides its approvals.")] = "viewer",
    as_json: Json = False,
) -> None:
    """Let another user see a goal and its traces. Sharing again changes the role."""
    show(write(sharing.share, goal_id, email, role), as_json, _shares)


@app.command()
def unshare(goal_id: GoalId, email: Email, as_json: Json = False) -> None:
    """Stop sharing a goal with a user."""
    show(write(sharing.unshare, goal_id, email), as_json, _shares)


@app.command()
def context(goal_id: GoalId, as_json: Json = False) -> None:
    """Print the data that its Python tools are given."""
    show(read(contexts.of_goal, goal_id), as_json, lambda found: print(json.dumps(found.context, indent=2)))
