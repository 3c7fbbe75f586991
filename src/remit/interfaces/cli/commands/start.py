"""`remit run` and `remit delegate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from remit import documents
from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import GoalSpec, RunSpec
from remit.interfaces.cli import foreground
from remit.interfaces.cli.common import (
    App,
    Budget,
    BudgetTokens,
    Detach,
    Json,
    MaxSteps,
    Model,
    Tools,
    Workdir,
    Yes,
    opened,
    show,
)
from remit.interfaces.cli.render.terminal import say
from remit.services.operations import goals, runs
from remit.services.operations.foreground import goal_from, start_goal, start_run

Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="End it for good after this long, such as 10m.")]
_QUEUED = "Queued. `remit worker` or `remit serve` will pick it up."


def run(
    prompt: Annotated[str, typer.Argument(help="What to do, in plain words.")],
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="One of your agents.")] = None,
    tools: Tools = None,
    model: Model = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Workdir = None,
    yes: Yes = False,
    detach: Detach = False,
    timeout: Timeout = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Run one agent on a prompt. By default it can read the files here and calculate, for up to $5."""
    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "timeout": timeout}
    setting = {"agent": agent, "tools": tools, "model": model, "workdir": str(workdir or "."), "auto_approve": yes}
    spec = parse(RunSpec, {"prompt": prompt, **limits, **setting})
    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)
        if detach:
            show(db.write(runs.create, actor, spec, python_tools), as_json, lambda run: print(run.id))
            say(_QUEUED)
        else:
            foreground.finish_run(db, actor, db.write(start_run, actor, spec, python_tools), as_json, python_tools)


def delegate(
    goal: Annotated[str | None, typer.Argument(help="The goal, in plain words.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A goal in YAML or JSON, with or without a plan.")
    ] = None,
    verify: Annotated[
        str | None, typer.Option(metavar="CMD", help="A command that must exit 0 for the goal to be done.")
    ] = None,
    criteria: Annotated[str | None, typer.Option(metavar="TEXT", help="What another agent checks at the end.")] = None,
    require_verified: Annotated[
        bool, typer.Option("--require-verified", help="Refuse work that nothing checks.")
    ] = False,
    tools: Tools = None,
    model: Model = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Workdir = None,
    yes: Yes = False,
    detach: Detach = False,
    timeout: Timeout = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Have a coordinator plan a goal and propose a team. By default they can edit the files here, for up to $5."""
    if (goal is None) == (file is None):
        raise Invalid("Give the goal in words, or with --file, but not both.")
    written: Any = documents.read_document(file) if file else goal
    if file and not isinstance(written, dict):
        raise Invalid(f"{file} is not a goal. It needs keys, such as `title:` and `tasks:`.")
    if file and "auto_approve" in written:
        raise Invalid(f"{file}: a file can't approve itself. Remove auto_approve, and pass --yes.")
    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "timeout": timeout}
    setting = {
        "tools": tools,
        "model": model,
        "workdir": workdir and str(workdir),
        "require_verified": require_verified or None,
    }
    plan = goal_from(written, verify=verify, criteria=criteria, auto_approve=yes, **limits, **setting)
    spec = parse(GoalSpec, {"workdir": ".", **plan}, str(file or ""))
    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)
        if detach:
            show(db.write(goals.create, actor, spec, python_tools), as_json, lambda goal: print(goal.id))
            say(_QUEUED)
        else:
            foreground.finish_goal(db, actor, db.write(start_goal, actor, spec, python_tools).id, as_json, python_tools)
