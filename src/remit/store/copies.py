"""Whole SQLite files, copied so that a file under its final name is always complete."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from remit.domain.errors import Unavailable
from remit.store.engines import BUSY_SECONDS


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A private file to write, which becomes `path` once it is on the disk."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            yield draft
            # One file with no journal beside it, which can be read from a read-only disk.
            with contextlib.closing(sqlite3.connect(draft)) as connection:
                connection.execute("PRAGMA journal_mode=DELETE")
            sync(draft)
            draft.replace(path)
            sync(path.parent)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise Unavailable(f"{path} can't be written ({cause}). Check that its folder exists and has room.") from None


def copy(source: Path, target: Path) -> None:
    """The source as it was at one moment. Writers carry on meanwhile."""
    with (
        contextlib.closing(sqlite3.connect(f"{source.absolute().as_uri()}?mode=ro", BUSY_SECONDS, uri=True)) as reader,
        contextlib.closing(sqlite3.connect(target)) as writer,
    ):
        reader.backup(writer)


def sync(path: Path) -> None:
    """Wait until a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
