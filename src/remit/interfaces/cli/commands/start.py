"""`remit run` and `remit delegate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from remit import documents
from remit.domain import output_schemas
from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.person_only import with_paths
from remit.domain.specs import GoalSpec, RunSpec
from remit.interfaces.cli import foreground, piped
from remit.interfaces.cli.commands.runs import continue_run
from remit.interfaces.cli.common import (
    QUEUED,
    Allow,
    App,
    Attach,
    Budget,
    BudgetTokens,
    Detach,
    FallbackModels,
    Json,
    MaxSteps,
    Model,
    Stdin,
    Timeout,
    Tools,
    Workdir,
    Yes,
    opened,
    read,
    show,
)
from remit.interfaces.cli.render.terminal import say
from remit.services.core.file_contents import read_all
from remit.services.operations import forks, goals, runs
from remit.services.operations.foreground import goal_from, start_goal, start_run

_WORDS_OR_FILE = "Give the goal in words, or with --file, but not both."
_Context = Annotated[
    str | None,
    typer.Option(metavar="JSON", help="Data for Python tools, which the model never sees. @FILE reads it from a file."),
]


def _context_in(given: str | None) -> Any:
    if given and given.startswith("@"):
        return documents.parse_json(documents.read_text(file := Path(given[1:]).expanduser()), file)
    return None if given is None else documents.parse_json(given, Path("--context"))


def run(
    prompt: Annotated[str | None, typer.Argument(help="What to do, in plain words. Piped input is added.")] = None,
    follows: Annotated[
        bool, typer.Option("--continue", "-c", help="Follow up on the latest lone run in this folder.")
    ] = False,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="One of your agents.")] = None,
    thread: Annotated[
        str | None, typer.Option(metavar="NAME", help="Send it as the next message of this conversation.")
    ] = None,
    output_schema: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A JSON Schema. The answer is JSON that matches it.")
    ] = None,
    attach: Attach = None,
    tools: Tools = None,
    model: Model = None,
    fallback_models: FallbackModels = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Workdir = None,
    yes: Yes = False,
    allow: Allow = None,
    stdin: Stdin = None,
    detach: Detach = False,
    timeout: Timeout = None,
    app: App = None,
    context: _Context = None,
    as_json: Json = False,
) -> None:
    """Run one agent on a prompt. By default it can read the files here and calculate, for up to $5."""
    if follows and (agent or tools):
        raise Invalid("A follow-up keeps its run's agent and tools. Leave out --agent and --tool, or --continue.")
    if follows and (thread is not None or output_schema):
        raise Invalid("A follow-up keeps its run's thread and output schema. Leave out those options, or --continue.")
    if follows and context is not None:
        raise Invalid("A follow-up keeps its run's context. Leave out --context, or --continue.")
    schema = output_schema and _schema_in(output_schema)
    folder = str(workdir or ".")
    source = read(forks.latest_in, folder) if follows else None
    if (prompt := piped.with_input(prompt, stdin)) is None:
        raise Invalid('Say what to do, as in: remit run "Explain main.py". Or pipe the prompt in.')
    limits: dict[str, Any] = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps}
    limits |= {"timeout": timeout, "model": model, "fallback_models": fallback_models, "allow": allow or []}
    if source:
        continue_run(source, prompt, attach, yes=yes, stdin=False, detach=detach, app=app, as_json=as_json, **limits)
        return
    setting = {"agent": agent, "tools": tools, "files": read_all(attach or ()), "workdir": folder, "auto_approve": yes}
    setting["context"] = _context_in(context)
    spec = parse(RunSpec, {"prompt": prompt, "thread": thread, "output_schema": schema, **limits, **setting})
    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)
        if detach:
            show(db.write(runs.create, actor, spec, python_tools), as_json, lambda run: print(run.id))
            say(QUEUED)
        else:
            foreground.finish_run(db, actor, db.write(start_run, actor, spec, python_tools), as_json, python_tools)


def _schema_in(file: Path) -> dict[str, Any]:
    if file.suffix.lower() in (".yaml", ".yml"):
        raise Invalid(f"{file}: a schema is read as JSON, since YAML leaves the types of its values open. Convert it.")
    written = documents.read_document(file, documents.parse_json)
    try:
        return output_schemas.checked(written)
    except Invalid as error:
        raise Invalid(f"{file}: {error.message}") from None


def _goal_of(words: str | None, stdin: bool | None) -> dict[str, Any]:
    if (whole := piped.with_input(words, stdin)) is None:
        raise Invalid(_WORDS_OR_FILE)
    return goal_from(words or whole, verify=None, criteria=None, description=whole)


def _goal_in(file: Path, stdin: bool | None) -> dict[str, Any]:
    written = documents.read_document(file)
    if not isinstance(written, dict):
        raise Invalid(f"{file} is not a goal. It needs keys, such as `title:` and `tasks:`.")
    for key, option in (("auto_approve", "--yes"), ("allow", "--allow")):
        if key in written:
            raise Invalid(f"{file}: a file can't approve itself. Remove {key}, and pass {option}.")
    words = written.get("description") or written.get("title")
    if isinstance(words, str) and not piped.is_stdin(file) and (whole := piped.with_input(words, stdin)) != words:
        written["description"] = whole
    return written


def delegate(
    goal: Annotated[str | None, typer.Argument(help="The goal, in plain words. Piped input is added.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A goal in YAML or JSON, with or without a plan.")
    ] = None,
    verify: Annotated[
        str | None, typer.Option(metavar="CMD", help="A command that must exit 0 for the goal to be done.")
    ] = None,
    criteria: Annotated[str | None, typer.Option(metavar="TEXT", help="What another agent checks at the end.")] = None,
    protect: Annotated[
        list[str] | None, typer.Option(metavar="PATH", help="A file, folder or pattern that no agent can write.")
    ] = None,
    editable: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Files of the check, such as tests, that agents may change."),
    ] = None,
    require_verified: Annotated[
        bool, typer.Option("--require-verified", help="Refuse work that nothing checks.")
    ] = False,
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Let agents edit the folder itself, and not private copies.")
    ] = False,
    no_apply: Annotated[
        bool, typer.Option("--no-apply", help="Leave the folder alone, until you run `remit goals apply`.")
    ] = False,
    tools: Tools = None,
    model: Model = None,
    fallback_models: FallbackModels = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Workdir = None,
    yes: Yes = False,
    allow: Allow = None,
    stdin: Stdin = None,
    detach: Detach = False,
    timeout: Timeout = None,
    app: App = None,
    context: _Context = None,
    as_json: Json = False,
) -> None:
    """Have a coordinator plan a goal and propose a team. By default they can edit the files here, for up to $5."""
    if goal is not None and file:
        raise Invalid(_WORDS_OR_FILE)
    written = _goal_in(file, stdin) if file else _goal_of(goal, stdin)
    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "timeout": timeout}
    setting = {
        "tools": tools,
        "allow": allow,
        "context": _context_in(context),
        "model": model,
        "fallback_models": fallback_models,
        "workdir": workdir and str(workdir),
        "require_verified": require_verified or None,
        "workspace": "in_place" if in_place else None,
        "apply": False if no_apply else None,
    }
    plan = goal_from(written, verify=verify, criteria=criteria, auto_approve=yes, **limits, **setting)
    spec = with_paths(parse(GoalSpec, {"workdir": ".", **plan}, str(file or "")), protect, editable)
    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)
        if detach:
            created = db.write(goals.create, actor, spec, python_tools)
            show(created, as_json, lambda goal: print(goal.id))
            foreground.say_if_in_place(db, created.id)
            say(QUEUED)
        else:
            foreground.finish_goal(db, actor, db.write(start_goal, actor, spec, python_tools).id, as_json, python_tools)
