"""`remit runs`."""

import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from remit.domain.money import total
from remit.domain.parsing import parse
from remit.domain.states import RunStatus
from remit.interfaces.cli import changes as changed
from remit.interfaces.cli.common import (
    QUEUED,
    Allow,
    App,
    Attach,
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
from remit.interfaces.cli.render.terminal import brief, listing, out, run_ref, status
from remit.interfaces.cli.render.terminal import say as tell
from remit.interfaces.cli.write_offs import WriteOff, resumed
from remit.services.core import views
from remit.services.operations import contexts, diffs, runs, write_offs
from remit.services.operations.foreground import resume_run

if TYPE_CHECKING:
    from remit.insight.pages.boards import Titled

app = typer.Typer()
RunId = Annotated[str, typer.Argument(metavar="ID", help="A run's id, a unique start or end of it, or `last`.")]
Full = Annotated[bool, typer.Option("--full", help="Don't cut long texts.")]


def _row(run: "Titled") -> tuple[object, ...]:
    what = f"{run.role} #{run.task_id}: {run.title}" if run.task_id and run.role != "apply" else run.title
    return (
        run_ref(run.id, out),
        status(run.status),
        run.agent,
        total(run.cost_micros, run.estimated_micros),
        brief(what),
    )


@app.command("list")
def list_runs(
    state: Annotated[
        RunStatus | None,
        typer.Option("--status", metavar="STATE", help=f"Only those in one of: {', '.join(RunStatus)}."),
    ] = None,
    goal: Annotated[str | None, typer.Option(metavar="ID", help="Only this goal's.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Only those with this in their prompt.")] = None,
    thread: Annotated[str | None, typer.Option(metavar="NAME", help="Only this thread's.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from remit.insight.pages import boards

    lister: Callable[..., views.Page[Any]] = runs.page if as_json else boards.run_list
    page = read(lister, status=state, goal=goal, agent=agent, search=search, thread=thread, cursor=cursor, limit=limit)
    show(
        page, as_json, listing(("id", "status", "agent", "cost", "what"), _row, "No runs. Start one with `remit run`.")
    )


@app.command("show")
def show_run(
    run_id: RunId,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Show a run, step by step."""
    show(read(runs.get, run_id), as_json, lambda run: render.run(run, full=full))


@app.command()
def diff(run_id: RunId, stat: changed.Stat = False, as_json: Json = False) -> None:
    """Print what a run changed, as a patch that `git apply` takes."""
    changed.diff(diffs.of_run, run_id, stat=stat, as_json=as_json)


@app.command()
def apply(run_id: RunId, branch: changed.Branch = None, as_json: Json = False) -> None:
    """Merge the change of a fork, or of a run that you undid, into the folder. A conflict exits 3."""
    changed.carry_out("run", run_id, "apply", branch, as_json)


@app.command()
def undo(run_id: RunId, as_json: Json = False) -> None:
    """Take a lone run's change out of the folder. On a conflict it writes nothing, and exits 3."""
    changed.carry_out("run", run_id, "undo", None, as_json)


@app.command()
def cancel(run_id: RunId, as_json: Json = False) -> None:
    """Cancel a run for good, with its task and all below it."""
    show(write(runs.cancel, run_id), as_json, lambda run: out.print(f"Run {run.id} is cancelled."))


@app.command()
def resume(
    run_id: RunId,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    write_off: WriteOff = False,
    detach: Detach = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on from the last step. A budget is the new total of the limit that stopped it."""
    from remit.interfaces.cli import foreground

    change, release = budgeted(budget, budget_tokens), write_offs.of_run if write_off else None
    with opened() as (db, actor):
        if detach:
            queue = write_offs.resume_run_if_live if write_off else runs.resume
            queued = resumed(db, actor, release, queue, run_id, change, as_json)
            show(queued, as_json, lambda run: out.print(f"Run {run.id} is {run.status}."))
            return
        tools = foreground.register_app(db, actor, app)
        taken = resumed(db, actor, release, resume_run, run_id, change, as_json)
        foreground.finish_run(db, actor, taken.id, as_json, tools)


@app.command("continue")
def continue_run(
    run_id: RunId,
    text: FollowUpText,
    attach: Attach = None,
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
    """Follow up on a finished run, in a new run that sees its conversation and has a budget of its own."""
    from remit.interfaces.cli import foreground
    from remit.services.core.file_contents import read_all
    from remit.services.operations import foreground as operations
    from remit.services.operations import forks

    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "timeout": timeout}
    models = {"model": model, "fallback_models": fallback_models}
    spec = follow_up(text, stdin, allow, files=read_all(attach or ()), **models, auto_approve=yes, **limits)
    if detach:
        show(write(forks.continue_run, run_id, spec), as_json, lambda run: print(run.id))
        tell(QUEUED)
        return
    with opened() as (db, actor):
        tools = foreground.register_app(db, actor, app)
        foreground.finish_run(db, actor, db.write(operations.continue_run, actor, run_id, spec), as_json, tools)


@app.command()
def say(run_id: RunId, text: Message, as_json: Json = False) -> None:
    """Write to a run. It reads the message before its next model call."""
    show(write(runs.say, run_id, text), as_json, lambda _: out.print("Sent."))


@app.command()
def why(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="The id of a run, or of a step.")],
    step: Annotated[
        int | None, typer.Option(metavar="N", help="The step's number. By default, the last decision.")
    ] = None,
    full: Full = False,
    as_json: Json = False,
) -> None:
    """Explain a step: what the model saw and thought, what it was for, and who allowed it."""
    from remit.insight.why import why as explain
    from remit.interfaces.cli.render import why as render_why

    show(read(explain, run_id, step), as_json, lambda found: render_why.why(found, full=full))


@app.command()
def fork(
    run_id: RunId,
    at: Annotated[int, typer.Option(metavar="STEP", help="The first step to redo. Those before it are reused.")],
    model: OtherModel = None,
    system_prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="Go on with other instructions.")] = None,
    message: Annotated[str | None, typer.Option(metavar="TEXT", help="Said after the reused steps.")] = None,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    workdir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Go on in another folder. Files aren't rewound.")
    ] = None,
    yes: Yes = False,
    allow: Allow = None,
    detach: Detach = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on from an earlier step, in a new run. Reused steps aren't paid for or executed again."""
    from remit.interfaces.cli import foreground
    from remit.services.operations import forks
    from remit.services.operations.foreground import start_fork

    changes = {"model": model, "system_prompt": system_prompt, "message": message, "workdir": workdir}
    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps}
    spec = parse(forks.ForkSpec, {"at": at, "auto_approve": yes, "allow": allow or [], **changes, **limits})
    if detach:
        show(write(forks.create, run_id, spec), as_json, lambda run: print(run.id))
        return
    with opened() as (db, actor):
        tools = foreground.register_app(db, actor, app)
        fork_id = db.write(start_fork, actor, run_id, spec)
        tell(f"Forked. Compare it with its source with:  remit runs compare {run_ref(fork_id)}")
        foreground.finish_run(db, actor, fork_id, as_json, tools)


@app.command()
def compare(
    run_id: RunId,
    other: Annotated[str | None, typer.Argument(help="A later run, unless the first is a fork.")] = None,
    as_json: Json = False,
) -> None:
    """Show a fork beside its source, or any two runs, step by step."""
    from remit.insight import run_comparison
    from remit.interfaces.cli.render import why as render_why

    found = read(run_comparison.compare, other, run_id) if other else read(run_comparison.compare, run_id)
    show(found, as_json, render_why.comparison)


@app.command()
def export(
    run_id: RunId,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Send it there, over OTLP/HTTP.")] = None,
    content: Annotated[bool, typer.Option("--content", help="Include prompts, replies and tools' data.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print it, even if REMIT_OTLP_ENDPOINT is set.")] = False,
) -> None:
    """Send a run's OpenTelemetry trace to --endpoint or REMIT_OTLP_ENDPOINT. With neither, print it as OTLP JSON."""
    from remit.insight import spans
    from remit.runtime.worker import trace_export

    with opened() as (db, actor):
        endpoint = endpoint or (None if as_json else db.settings.otlp_endpoint)
        found = db.read(spans.of, actor, run_id, content or db.settings.otlp_content)
    if endpoint:
        (exporter := trace_export.Exporter(endpoint)).send(found)
        tell(f"Sent trace {found[0].trace_id} to {exporter.host}: {len(found):,} spans.")
    if as_json or not endpoint:
        print(json.dumps(spans.as_otlp(found), indent=2 if sys.stdout.isatty() else None))


@app.command()
def context(run_id: RunId, as_json: Json = False) -> None:
    """Print the data that its Python tools are given."""
    show(read(contexts.of_run, run_id), as_json, lambda found: print(json.dumps(found.context, indent=2)))
