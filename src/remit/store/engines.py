"""Connecting to SQLite or PostgreSQL with the settings that the promises rest on."""

import contextlib
import sqlite3
from pathlib import Path
from typing import Any

import orjson
import sqlalchemy as sa

from remit._requirements import NEEDS_SQLITE, OLDEST_SQLITE
from remit.domain.errors import Invalid
from remit.store.types import dump_json

BUSY_SECONDS = 30
_COMMON: dict[str, Any] = {
    "json_serializer": dump_json,
    "json_deserializer": orjson.loads,
    "hide_parameters": True,  # errors are logged, and parameters may be secrets
    "pool_use_lifo": True,
}
_FORMS = "Set REMIT_DATABASE_URL to sqlite:///FILE or postgresql://USER@HOST/NAME."


def make_engine(database_url: str, lease_seconds: float) -> sa.Engine:
    try:
        url = sa.make_url(database_url)
    except (sa.exc.ArgumentError, ValueError):
        raise Invalid(f"The database URL can't be read. {_FORMS}") from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgres(url, lease_seconds)
    if url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return _sqlite(Path(url.database).expanduser().absolute())
    raise Invalid(f"Remit keeps its state in a SQLite file or in PostgreSQL, not in {url}. {_FORMS}")


def _sqlite(path: Path) -> sa.Engine:
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        found = ".".join(map(str, sqlite3.sqlite_version_info))
        raise Invalid(
            f"{NEEDS_SQLITE}, and this one has {found}. "
            "Install another, such as one from uv or conda, or set REMIT_DATABASE_URL to PostgreSQL."
        )
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Only a new file is opened here: closing a descriptor would drop this process's locks on the file.
        with contextlib.suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise Invalid(f"{path} can't be made ({error.strerror}). Set REMIT_HOME to a folder you can write.") from None
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": BUSY_SECONDS, "isolation_level": None},
        max_overflow=-1,
        **_COMMON,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # On macOS a plain fsync leaves a commit in the drive's cache.
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA foreign_keys=ON")

    return engine


def _postgres(url: sa.URL, lease_seconds: float) -> sa.Engine:
    lease_ms = int(max(lease_seconds, 2) * 1000)
    # A host that is frozen or cut off must not keep row locks, or wait on a dead socket, for longer than its lease.
    connect = {"connect_timeout": 5, "tcp_user_timeout": lease_ms, "keepalives_idle": 5, "keepalives_interval": 2}
    try:
        engine = sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            connect_args={name: value for name, value in connect.items() if name not in url.query},
            pool_size=8,
            max_overflow=8,
            **_COMMON,
        )
    except ImportError:
        raise Invalid("PostgreSQL needs a driver. Install Remit with its `postgres` extra.") from None

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET idle_in_transaction_session_timeout = {lease_ms}; SET TIME ZONE 'UTC'; SET jit = off")
        # Favours indexes: a plan that was prepared while a table was small would go on scanning it as it grew.
        connection.execute("SET random_page_cost = 1.1")
        connection.commit()

    return engine
