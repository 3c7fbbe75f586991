"""What commands share: the database, the usual options, and how results are printed."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Concatenate, ParamSpec, TypeVar

import typer
from pydantic import BaseModel

from remit.domain.errors import Invalid
from remit.domain.parsing import parse
from remit.domain.specs import Budgeted, FollowUp
from remit.services.core.actors import Actor
from remit.services.operations import users
from remit.settings import Settings
from remit.store.database import Database
from remit.store.transaction import Tx

P = ParamSpec("P")
R = TypeVar("R")
V = TypeVar("V", bound=BaseModel)

DONE, FAILED, WAITING = 0, 1, 3
QUEUED = "Queued. `remit worker` or `remit serve` will pick it up."

Json = Annotated[bool, typer.Option("--json", help="Print what the HTTP API would.")]
Limit = Annotated[int, typer.Option(metavar="N", help="Items on a page.")]
Cursor = Annotated[str | None, typer.Option(metavar="CURSOR", help="Where to go on, as the page before says.")]
Model = Annotated[
    str | None, typer.Option(metavar="PROVIDER:NAME", help="By default REMIT_MODEL, or the embedded one.")
]
FallbackModels = Annotated[
    list[str] | None,
    typer.Option(
        "--fallback-model",
        metavar="PROVIDER:NAME",
        help="A model to use while the first is down, rate-limited or out of credit. Repeat it for more, in order.",
    ),
]
OtherModel = Annotated[str | None, typer.Option(metavar="PROVIDER:NAME", help="Go on with another model.")]
Budget = Annotated[
    str | None, typer.Option(metavar="DOLLARS", help="The most that it may cost in all. `none` lifts the limit.")
]
BudgetTokens = Annotated[str | None, typer.Option(metavar="N", help="The same, in tokens.")]
MonthlyBudget = Annotated[
    str | None, typer.Option(metavar="DOLLARS", help="A limit per calendar month (UTC). `none` lifts it.")
]
MonthlyTokens = Annotated[str | None, typer.Option("--monthly-budget-tokens", metavar="N", help="The same, in tokens.")]
MaxSteps = Annotated[int | None, typer.Option(metavar="N", help="Model calls before a run fails.")]
Workdir = Annotated[Path | None, typer.Option(metavar="DIR", help="The folder to work in. By default, this one.")]
Tools = Annotated[
    list[str] | None,
    typer.Option(
        "--tool",
        metavar="NAME",
        help="Grant a tool. Repeat it for more. Plain names replace the default tools, and +shell adds to them.",
    ),
]
Attach = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Show the model an image, a PDF or a text file. Repeat it for more."),
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="RULE",
        help="Approve in advance a granted tool, or commands such as 'shell:pytest *'. Repeat it for more.",
    ),
]
Stdin = Annotated[
    bool | None,
    typer.Option("--stdin/--no-stdin", help="Wait for standard input, or ignore it. By default, piped input is added."),
]
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="End it for good after this long, such as 10m.")]
FollowUpText = Annotated[str, typer.Argument(metavar="TEXT", help="What to do next.")]
Yes = Annotated[
    bool, typer.Option("--yes", "-y", help="Approve in advance. It never raises a limit or grants another tool.")
]
Message = Annotated[str, typer.Argument(help="Your message.")]
Detach = Annotated[bool, typer.Option("--detach", help="Only queue it, for a worker.")]
App = Annotated[
    str | None, typer.Option(metavar="MODULE", help="A Python module or file whose agents and tools to load.")
]


@contextlib.contextmanager
def opened() -> Iterator[tuple[Database, Actor]]:
    with Database(Settings.load()) as db:
        try:
            yield db, users.first_user(db)
        finally:
            if db.settings.webhook_url:  # with no worker running, nothing else would send what this command caused
                from remit.runtime.worker import webhook_sender

                webhook_sender.send_due(db)


def read(operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    with opened() as (db, actor):
        return db.read(operation, actor, *args, **kwargs)


def write(operation: Callable[Concatenate[Tx, Actor, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    with opened() as (db, actor):
        return db.write(operation, actor, *args, **kwargs)


def show(view: V, as_json: bool, render: Callable[[V], object]) -> None:
    if as_json:
        print(view.model_dump_json(indent=2 if sys.stdout.isatty() else None))
    else:
        render(view)


def budgeted(budget: str | None, budget_tokens: str | None) -> Budgeted:
    return parse(Budgeted, {"budget": budget, "budget_tokens": budget_tokens})


def follow_up(text: str, stdin: bool | None, allow: list[str] | None, **options: object) -> FollowUp:
    from remit.interfaces.cli import piped

    return parse(FollowUp, {"text": piped.with_input(text, stdin), "allow": allow or [], **options})


def read_secret(name: str) -> str:
    """From a hidden prompt or standard input, never from an argument, which other users could see."""
    from remit.interfaces.cli import piped

    if sys.stdin is None:
        raise Invalid(f"Standard input is closed. Pipe the value of {name} in, or type it at a terminal.")
    if sys.stdin.isatty():
        return str(typer.prompt(f"Value of {name}", hide_input=True, err=True))
    return piped.secret()
