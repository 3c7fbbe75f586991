"""`remit backup`, `restore`, `prune` and `db`."""

import re
import time
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from remit.domain import clock
from remit.domain.errors import Invalid
from remit.interfaces.cli.common import Json, opened, show
from remit.interfaces.cli.render.terminal import say
from remit.services.core import vault, views
from remit.services.operations import pruning, snapshot_upkeep
from remit.settings import Settings
from remit.store import backup as backups
from remit.store import schema
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx

db = typer.Typer()


class Copied(views.View):
    file: Path
    rows: dict[str, int]

    def __str__(self) -> str:
        return ", ".join(f"{self.rows[name]:,} {name}" for name in ("goals", "runs", "steps", "secrets"))


class Pruned(views.View):
    runs: int = 0
    steps: int = 0
    workspaces: int = 0  # goals and lone runs whose snapshots were freed


class Upgraded(views.View):
    before: str | None
    after: str
    backup: Path | None


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The file to write.")], as_json: Json = False
) -> None:
    """Save the database as it is at one moment, with the snapshots that unfinished and unapplied work needs."""
    missing: list[str] = []
    with Database(Settings.load()) as database:
        rows = backups.save(database, file.expanduser(), lambda new: missing.extend(snapshot_upkeep.add_to_backup(new)))
    saved = Copied(file=file, rows=rows)
    show(saved, as_json, lambda saved: print(f"Saved {saved} to {file}."))
    if missing:
        say(f"Snapshots are missing, and so not in it, for: {', '.join(missing[:20])}. See `remit doctor`.")
    if saved.rows["secrets"]:
        say("The secrets in it are encrypted. Keep a copy of their key (secrets.key or REMIT_SECRETS_KEY) elsewhere.")


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A file that `remit backup` wrote.")],
    as_json: Json = False,
) -> None:
    """Load a backup into an empty database. To move to PostgreSQL, restore with REMIT_DATABASE_URL set to it."""
    if not file.expanduser().is_file():
        raise Invalid(f"There is no file {file}. Name one that `remit backup` wrote.")
    with Database(Settings.load()) as database:
        loaded = Copied(file=file, rows=backups.restore(database, file.expanduser(), snapshot_upkeep.load_from_backup))
        show(loaded, as_json, lambda loaded: print(f"Restored {loaded} from {file}."))
        if unfinished := database.read(Tx.count, t.runs, t.runs.c.status.in_(("pending", "running"))):
            say(f"Runs under way: {unfinished:,}. A worker will redo whatever they did after the backup was made.")
        try:
            database.read(vault.check)
        except Invalid as error:
            say(error.message)


def prune(
    older_than: Annotated[str, typer.Option(metavar="DURATION", help="How long ago a run must have ended, as in 90d.")],
    unapplied: Annotated[bool, typer.Option("--unapplied", help="Also drop changes that were never applied.")] = False,
    as_json: Json = False,
) -> None:
    """Drop old runs' step texts and snapshots, for good. Spend, verdicts and reputation stay."""
    before = clock.now() - _age(older_than)
    total, after = Pruned(), None
    with opened() as (database, actor):
        while batch := database.write(pruning.prune, actor, before, after):
            total.runs, total.steps, after = total.runs + batch.runs, total.steps + batch.steps, batch.last_run_id
            if not database.postgres:
                time.sleep(0.1)  # as long as a writer that waits for SQLite's lock may sleep
        freed = snapshot_upkeep.prune(database, actor, before, unapplied=unapplied)
    total.workspaces = freed.workspaces
    files = f" Goals and runs whose snapshots were freed: {freed.workspaces:,} ({freed.bytes / 1e6:,.1f} MB)."
    files *= bool(freed.workspaces)
    show(total, as_json, lambda total: print(f"Pruned {total.steps:,} steps of {total.runs:,} runs.{files}"))
    if freed.unapplied:
        say(f"Changes that were never applied are kept: {freed.unapplied:,}. Add --unapplied to drop them too.")


def _age(text: str) -> timedelta:
    """Elsewhere `30` is seconds and `6m` minutes. Here they may mean days and months, and a misreading drops it all."""
    seconds, text = clock.parse_duration(text), text.strip().lower()
    if seconds and re.fullmatch(r"[\d.]+", text):
        raise Invalid(f"--older-than {text} has no unit. Write days as {text}d.")
    if seconds and re.fullmatch(r"[\d.]+\s*m", text):
        raise Invalid(f"--older-than {text} could be months or minutes. Write {seconds / 2:g}d or {seconds:g}s.")
    return timedelta(seconds=seconds)


@db.command()
def upgrade(as_json: Json = False) -> None:
    """Bring the schema up to this release, in one transaction. Stop workers and servers first."""
    with Database(Settings.load(), check_schema=False) as database, database.translating_errors():
        done = Upgraded.of(vars(schema.upgrade(database.engine)))
    change = "is already at" if done.before == done.after else "is now at"
    kept = f" Its earlier state is in {done.backup}." if done.backup else ""
    show(done, as_json, lambda done: print(f"The database {change} schema {done.after}.{kept}"))
