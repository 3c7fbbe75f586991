"""The private folder of a run's program. It outlives a crash, so that a preset can resume, but not the run."""

import shutil
from pathlib import Path

import sqlalchemy as sa

from remit.domain.ids import is_uuid
from remit.domain.states import LIVE_RUN
from remit.settings import Settings
from remit.store import tables as t
from remit.store.bulk import among
from remit.store.database import Database

_ENDED = sa.select(t.runs.c.id).where(among(t.runs.c.id, "ids"), t.runs.c.status.not_in(LIVE_RUN))


def _root(settings: Settings) -> Path:
    return settings.workspaces_dir.resolve() / ".homes"


def make(settings: Settings, run_id: str) -> Path:
    home = _root(settings) / run_id
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home


def put(path: Path, text: str) -> str:
    """Write a file directly in a home, and never through a link that the program left. Returns its path."""
    path.unlink(missing_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    return str(path)


def sweep(db: Database) -> None:
    """Remove those of all runs that have ended, also of those that ended while no worker had them."""
    root = _root(db.settings)
    if names := [path.name for path in root.glob("*") if is_uuid(path.name)]:
        for run_id in db.read(lambda tx: tx.column(_ENDED, {"ids": names})):
            shutil.rmtree(root / run_id, ignore_errors=True)
