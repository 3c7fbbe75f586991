"""Keeping the database's schema at this release's version."""

import time
from pathlib import Path

import sqlalchemy as sa

from remit.store.engines import BUSY_SECONDS

HEAD = "0001"
_MIGRATION_LOCK = 0x72656D6974  # any number that other users of the server won't pick


def version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    return found


def ensure_current(engine: sa.Engine) -> None:
    with engine.connect() as connection:
        if version(connection) == HEAD:
            return
    upgrade(engine)


def upgrade(engine: sa.Engine) -> None:
    """Migrate in one transaction, one process at a time."""
    from alembic import command
    from alembic.config import Config

    with engine.connect() as connection:
        if engine.dialect.name == "postgresql":
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        else:
            _use_wal(connection)
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        command.upgrade(config, "head")
        connection.commit()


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
