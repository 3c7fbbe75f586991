"""What `diff`, `apply` and `undo` do, for goals, tasks and runs alike."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from remit.interfaces.cli.common import DONE, FAILED, WAITING, opened, read, show
from remit.interfaces.cli.render import changes as render
from remit.interfaces.cli.render.terminal import out, say, text
from remit.services.operations import diffs
from remit.services.operations.applies import Action, Applied, Kind
from remit.store.async_database import Storage

Stat = Annotated[bool, typer.Option("--stat", help="Only list the files.")]
Branch = Annotated[
    str | None, typer.Option(metavar="NAME", help="Commit it to this new branch, and leave the folder alone.")
]


def diff(operation: Callable[..., diffs.Diff], *arguments: object, stat: bool, as_json: bool) -> None:
    found = read(operation, *arguments, with_patch=not stat)
    if as_json:
        show(found, as_json, print)
    elif not found.changes:
        say("No file tool, command or harness program has changed a file.")
    elif stat:
        out.print(render.listed(found.changes, most=None), soft_wrap=True)
    elif sys.stdout.isatty():
        out.print(render.patch(found.data), soft_wrap=True, end="")
    else:
        sys.stdout.buffer.write(found.data)
        sys.stdout.buffer.flush()
    if found.masked:
        say(diffs.MASKED)


def carry_out(kind: Kind, ref: str, action: Action, branch: str | None, as_json: bool) -> None:
    from remit.interfaces import applying

    with opened() as (db, actor), contextlib.closing(Storage(db)) as storage:
        done = asyncio.run(applying.carry_out(storage, actor, kind, ref, action, branch))
    show(done, as_json, _render)
    if done.status == "conflict" and action == "apply":
        say(render.ways_round(f"remit {kind}s", ref))
    elif done.status == "conflict":
        say(f"See what it changed with:  remit {kind}s diff {ref}")
    elif done.status == "done" and branch is None:
        say(f"Reverse this with:  remit {kind}s {'undo' if action == 'apply' else 'apply'} {ref}")
    raise typer.Exit({"done": DONE, "unchanged": DONE, "failed": FAILED}.get(done.status, WAITING))


def _render(done: Applied) -> None:
    if done.status not in ("done", "unchanged"):
        say(done.message)
        return
    if done.changes:
        out.print(render.listed(done.changes, most=None), soft_wrap=True)
    out.print(text(done.message), soft_wrap=True)
