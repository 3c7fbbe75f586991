"""Keeping the database's schema at this release's version."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.store import copies
from remit.store import tables as t
from remit.store.engines import BUSY_SECONDS

HEAD = "0004"  # versions are four digits, so they compare as text
MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x72656D6974  # any number that other users of the server won't pick
log = logging.getLogger("remit.schema")


@dataclass(frozen=True)
class Upgrade:
    before: str | None
    after: str
    backup: Path | None = None


def version(connection: sa.Connection, place: Path | None = None) -> str | None:
    """None for an empty database. One that a newer release or another program made is refused.

    `place` names it in errors, if the connection is to a copy.
    """
    inspector, url = sa.inspect(connection), place or connection.engine.url
    found: str | None = None
    if inspector.has_table("alembic_version"):
        found = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if found is None:
        # Another process may have made all the tables since, and then the version is among them.
        names = set(inspector.get_table_names())
        if "alembic_version" in names or names.isdisjoint(t.metadata.tables):
            return None
    if not re.fullmatch(r"\d{4}", found or ""):
        raise Invalid(f"The database at {url} belongs to another program. Point REMIT_DATABASE_URL at an empty one.")
    if found and found > HEAD:
        raise Invalid(
            f"The database at {url} has schema {found}, but this Remit knows only up to {HEAD}. "
            "Install the newer Remit, or restore a backup from before the upgrade.",
            code="newer_schema",
        )
    return found


def ensure_current(engine: sa.Engine) -> None:
    """Create or upgrade the tables. Other hosts may be using PostgreSQL's, so upgrading those is a person's call."""
    with engine.connect() as connection:
        found = version(connection)
        if engine.dialect.name == "sqlite":
            _use_wal(connection)
        elif found not in (None, HEAD):
            raise Invalid(
                f"The database at {engine.url} has schema {found}, and this Remit needs {HEAD}. "
                "Stop its workers and servers, then run `remit db upgrade`.",
                code="older_schema",
            )
    if found != HEAD and (done := upgrade(engine)).backup:
        log.warning("The database is upgraded to schema %s. Its earlier state is in %s.", done.after, done.backup)


def upgrade(engine: sa.Engine, *, back_up: bool = True) -> Upgrade:
    """Migrate in one transaction, one process at a time. A SQLite file is copied first."""
    from alembic import command
    from alembic.config import Config

    with engine.connect() as connection, _alone(connection):
        before, backup = version(connection), None
        if before == HEAD:
            return Upgrade(before, HEAD)
        if before and back_up and engine.dialect.name == "sqlite":
            backup = Path(f"{engine.url.database}.{before}.bak")
            with copies.drafting(backup) as draft:
                copies.copy(Path(str(engine.url.database)), draft)
        counts = count_rows(connection) if before else {}
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
        if before:
            _require_whole(connection, counts)
        connection.commit()
        return Upgrade(before, HEAD, backup)


def count_rows(connection: sa.Connection) -> dict[str, int]:
    names = (name for name in sa.inspect(connection).get_table_names() if name in t.metadata.tables)
    return {name: connection.scalar(sa.select(sa.func.count()).select_from(sa.table(name))) or 0 for name in names}


def take_time(connection: sa.Connection) -> None:
    """Let this transaction pause for longer than a lease, which would otherwise end it."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


@contextlib.contextmanager
def _alone(connection: sa.Connection) -> Iterator[None]:
    if connection.dialect.name == "postgresql":
        take_time(connection)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        yield
        return
    _use_wal(connection)
    # SQLite alters a table by replacing it, and dropping the old one would cascade to every row that refers to it.
    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
    try:
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        yield
    finally:
        connection.invalidate()  # rolls back what isn't committed, and keeps this connection out of the pool


def _require_whole(connection: sa.Connection, before: dict[str, int]) -> None:
    after = count_rows(connection)
    harmed = {name for name, count in before.items() if after.get(name, 0) < count}
    if connection.dialect.name == "sqlite":
        harmed.update(row[0] for row in connection.exec_driver_sql("PRAGMA foreign_key_check"))
    if harmed:
        raise Conflict(
            f"The upgrade would lose or orphan rows of {', '.join(sorted(harmed))}, so nothing was changed. "
            "Go back to the earlier release, and please report this."
        )


def _use_wal(connection: sa.Connection) -> None:
    # SQLite doesn't wait for its busy timeout when two processes change the journal mode at once.
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            return
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
