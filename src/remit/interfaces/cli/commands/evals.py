"""`remit evals`."""

import asyncio
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.python_tools import PythonTools
from remit.evals import junit, results, suite_files, trials
from remit.evals.cases import Case, EvalSpec
from remit.evals.foreground import read_import, read_suite, resume_eval, start_eval, suite_text
from remit.evals.views import Eval
from remit.interfaces.cli.common import (
    FAILED,
    WAITING,
    App,
    Budget,
    BudgetTokens,
    Cursor,
    Json,
    Limit,
    MaxSteps,
    Model,
    Tools,
    Yes,
    budgeted,
    opened,
    read,
    show,
    write,
)
from remit.interfaces.cli.render import evals as render_evals
from remit.interfaces.cli.render.terminal import err, listing, out, say, text
from remit.interfaces.cli.write_offs import WriteOff, resumed
from remit.services.core.actors import Actor
from remit.services.core.leases import Scope
from remit.store.database import Database

if TYPE_CHECKING:
    from remit.runtime.worker.worker import Worker


def _a_share(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise typer.BadParameter("Write a share from 0 to 1, such as 0.9.")
    return value


def _writable(path: Path | None) -> Path | None:
    """Checked before any money is spent."""
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise typer.BadParameter("Name a file in a folder that exists.")
    return path


app = typer.Typer()
EvalId = Annotated[str, typer.Argument(metavar="ID", help="An id from `remit evals list`.")]
MinPassRate = Annotated[
    float | None, typer.Option(metavar="P", callback=_a_share, help="Exit 1 below this pass rate, such as 0.9.")
]
Junit = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", callback=_writable, help="Also write JUnit XML, for CI.")
]


@app.command()
def run(
    suite: Annotated[Path, typer.Argument(help="Cases, as a YAML list, JSON Lines or CSV.")],
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="One of your agents.")] = None,
    model: Model = None,
    tools: Tools = None,
    repeats: Annotated[int, typer.Option("--trials", metavar="K", help="Runs of each case.")] = 1,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    max_steps: MaxSteps = None,
    min_pass_rate: MinPassRate = None,
    junit_file: Junit = None,
    yes: Yes = False,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Run and score a suite. Trials run side by side, each in a fresh folder, under one budget."""
    from remit.evals.grading import Folders
    from remit.interfaces.cli import foreground

    limits = {"budget": budget, "budget_tokens": budget_tokens, "max_steps": max_steps, "trials": repeats}
    setting = {"name": suite.stem, "agent": agent, "model": model, "tools": tools, "auto_approve": yes}
    spec = parse(EvalSpec, {"cases": read_suite(suite), **limits, **setting})
    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)

        async def start() -> Eval:
            async with Folders(db.settings, spec) as run_ids:
                return db.write(start_eval, actor, spec, run_ids, python_tools)

        _finish(db, actor, asyncio.run(start()), python_tools, as_json, junit_file, min_pass_rate)


@app.command()
def resume(
    eval_id: EvalId,
    budget: Budget = None,
    budget_tokens: BudgetTokens = None,
    write_off: WriteOff = False,
    min_pass_rate: MinPassRate = None,
    junit_file: Junit = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Go on with the trials that have no score. A budget is the eval's new total."""
    from remit.interfaces.cli import foreground

    with opened() as (db, actor):
        python_tools = foreground.register_app(db, actor, app)
        release = trials.write_off if write_off else None
        found = resumed(db, actor, release, resume_eval, eval_id, budgeted(budget, budget_tokens), as_json)
        _finish(db, actor, found, python_tools, as_json, junit_file, min_pass_rate)


def _finish(
    db: Database,
    actor: Actor,
    started: Eval,
    tools: PythonTools,
    as_json: bool,
    junit_file: Path | None,
    min_pass_rate: float | None,
) -> None:
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    from remit.evals import grading
    from remit.interfaces.cli import foreground

    foreground.fetch_models(db, Scope(run_ids=set(db.read(trials.unscored_runs, started.id)[:1])))
    columns = (f"Eval {started.id}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, transient=True, redirect_stdout=False, disable=not err.is_terminal) as bar:
        line = bar.add_task("", total=started.runs, completed=started.scored)

        async def job(worker: "Worker") -> None:
            await grading.run_and_score(
                worker, actor, started.id, lambda left: bar.update(line, completed=started.runs - left)
            )

        undisturbed = foreground.work(db, tools, job)
    found = _report(db, actor, started.id, as_json, junit_file)
    if not found.finished_at:
        if found.reason:
            say(f"\nIt waits: {found.reason}")
        elif undisturbed:
            say("\nIt needs Python tools that this process lacks: add --app MODULE.")
        if found.reason == results.NO_CONSENT:
            say("Decide with `remit approvals list`. Approving one with --always covers the whole eval.")
        elif found.waiting_for == "approval":
            say("Decide with `remit approvals list`, or run the suite with --yes.")
        more = " --budget DOLLARS  (or --budget-tokens N)" * (found.waiting_for == "budget")
        say(f"Go on with:  remit evals resume {found.id}{more}")
        raise typer.Exit(WAITING if undisturbed else foreground.INTERRUPTED)
    _require(found, min_pass_rate)


def _report(db: Database, actor: Actor, eval_id: int | str, as_json: bool, junit_file: Path | None) -> Eval:
    found = db.read(results.get, actor, eval_id)
    failed = db.read(results.trials, actor, eval_id, passed=False, limit=render_evals.FAILURES_SHOWN)
    show(found, as_json, lambda found: render_evals.summary(found, failed))
    if junit_file:
        _write(junit_file, "wb", db.read(junit.report, actor, eval_id))
    return found


def _write(path: Path, mode: str, data: bytes) -> None:
    try:
        with path.open(mode) as file:
            file.write(data)
    except OSError as error:
        raise Invalid(f"{path} can't be written: {error.strerror}. Check the path.") from None


def _require(found: Eval, min_pass_rate: float | None) -> None:
    if min_pass_rate is not None and (found.pass_rate is None or found.pass_rate < min_pass_rate):
        rate = render_evals.percent(found.pass_rate) or "unknown"
        say(f"The pass rate is {rate}, and {min_pass_rate:.1%} is required.")
        raise typer.Exit(FAILED)


@app.command("import")
def import_recordings(
    file: Annotated[Path, typer.Argument(help='JSON Lines: {"case", "messages", "passed"?, "expect_tools"?}')],
    min_pass_rate: MinPassRate = None,
    junit_file: Junit = None,
    as_json: Json = False,
) -> None:
    """Store and score conversations that were recorded elsewhere, in OpenAI's chat format."""
    gc.disable()  # all that is read stays in use until the exit, and searching it for garbage takes a third of the time
    spec = read_import(file)
    with opened() as (db, actor):
        imported = db.write(trials.import_recordings, actor, spec)
        _require(_report(db, actor, imported.id, as_json, junit_file), min_pass_rate)


@app.command("list")
def list_evals(limit: Limit = 50, cursor: Cursor = None, as_json: Json = False) -> None:
    """List evals, newest first."""
    empty = "No evals. Run one with `remit evals run SUITE`."
    show(read(results.page, cursor, limit), as_json, listing(render_evals.HEADINGS, render_evals.row, empty))


@app.command("show")
def show_eval(eval_id: EvalId, junit_file: Junit = None, as_json: Json = False) -> None:
    """Show an eval's metrics, and the first trials that failed."""
    with opened() as (db, actor):
        _report(db, actor, eval_id, as_json, junit_file)


@app.command("trials")
def list_trials(
    eval_id: EvalId,
    passed: Annotated[bool | None, typer.Option("--passed/--failed", help="Only those with this verdict.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    as_json: Json = False,
) -> None:
    """List an eval's trials, each with its run."""
    page = read(results.trials, eval_id, passed, cursor, limit)
    show(page, as_json, listing(("run", "verdict", "case"), render_evals.trial_row, "No such trials."))


@app.command()
def compare(
    before: Annotated[str, typer.Argument(help="The id of the eval to compare against.")],
    after: Annotated[str, typer.Argument(help="The id of the eval that had the change.")],
    as_json: Json = False,
) -> None:
    """Compare two evals case by case: which cases regressed, and whether the change is more than noise."""
    show(read(results.compare, before, after), as_json, render_evals.comparison)


@app.command()
def cancel(eval_id: EvalId, as_json: Json = False) -> None:
    """Cancel the trials that have no score. The eval keeps the others."""
    show(write(trials.cancel, eval_id), as_json, lambda found: out.print(f"Eval {found.id} is cancelled."))


@app.command()
def save(
    run_id: Annotated[str, typer.Argument(metavar="RUN", help="A run's id, a unique start or end of it, or `last`.")],
    suite: Annotated[Path | None, typer.Argument(help="The suite to add it to. By default it is printed.")] = None,
    name: Annotated[str | None, typer.Option(help="The case's name. By default, its prompt.")] = None,
    arguments: Annotated[bool, typer.Option("--arguments", help="Expect the tools' arguments too.")] = False,
) -> None:
    """Save a run as a case that expects its tools, its number of steps and, if it is short, its answer."""
    case = parse(Case, {**dict(read(trials.case_from, run_id, arguments=arguments)), "name": name})
    if suite is None:
        out.print(text(suite_files.addition(case, "", "case.yaml")), soft_wrap=True, end="")
        return
    _write(suite, "ab", suite_files.addition(case, suite_text(suite) if suite.exists() else "", str(suite)).encode())
    say(f"Added to {suite}. Check that what it expects isn't stricter than you mean.")
