"""Running operations in transactions."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Concatenate, ParamSpec, Self, TypeVar

import sqlalchemy as sa

from remit.domain.errors import Unavailable
from remit.settings import Settings
from remit.store import schema
from remit.store.changes import CHANNEL, Changes
from remit.store.engines import make_engine
from remit.store.transaction import NeededOutside, Prepared, Tx

P = ParamSpec("P")
R = TypeVar("R")
_DEADLOCK_TRIES = 10


class _Deadlock(Unavailable):
    pass


class Database:
    """Opens the database that `settings` names, and creates its tables on first use. Safe across threads."""

    def __init__(self, settings: Settings, *, check_schema: bool = True) -> None:
        self.settings = settings
        self.engine = make_engine(settings.url, settings.lease_seconds)
        self.postgres = self.engine.dialect.name == "postgresql"
        self.changes = Changes(self.engine)
        # SQLite makes a second writer sleep and poll. Threads of one process can queue instead.
        self._one_writer = contextlib.nullcontext() if self.postgres else threading.RLock()
        if check_schema:
            with self.translating_errors():
                schema.ensure_current(self.engine)

    def write(self, operation: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run `operation` and commit. It may be run more than once, so it must touch only the database."""
        return _preparing(lambda prepared: self.try_write(lambda tx: operation(tx, *args, **kwargs), prepared))

    def read(self, operation: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        def attempt(prepared: Prepared) -> R:
            with self.reading(prepared) as tx:
                return operation(tx, *args, **kwargs)

        return _preparing(attempt)

    def try_write(self, operation: Callable[[Tx], R], prepared: Prepared) -> R:
        """Like `write`, but leaves `NeededOutside` to the caller."""
        for _ in range(_DEADLOCK_TRIES - 1):
            with contextlib.suppress(_Deadlock), self.writing(prepared) as tx:
                return operation(tx)
        with self.writing(prepared) as tx:
            return operation(tx)

    @contextlib.contextmanager
    def writing(self, prepared: Prepared | None = None) -> Iterator[Tx]:
        with self._one_writer, self._transaction("BEGIN IMMEDIATE", prepared) as tx:
            yield tx
            tx.settle()
            if tx.announced and self.postgres:
                tx.send(f"NOTIFY {CHANNEL}")
            tx.connection.commit()
        if tx.announced:
            self.changes.signal()

    @contextlib.contextmanager
    def reading(self, prepared: Prepared | None = None) -> Iterator[Tx]:
        with self._transaction("BEGIN", prepared) as tx:
            yield tx
            # Not a rollback: that would make psycopg forget its prepared statements.
            tx.connection.commit()

    @contextlib.contextmanager
    def _transaction(self, sqlite_begin: str, prepared: Prepared | None) -> Iterator[Tx]:
        with self.translating_errors(), self.engine.connect() as connection:
            connection.begin()  # or SQLAlchemy would not commit what went straight to the driver
            tx = Tx(connection, self.settings, prepared)
            if not self.postgres:
                tx.send(sqlite_begin)
            yield tx

    @contextlib.contextmanager
    def translating_errors(self) -> Iterator[None]:
        """Turn outages into `Unavailable`. A fault in a statement stays what it is."""
        driver = self.engine.dialect.loaded_dbapi
        try:
            yield
        except sa.exc.TimeoutError:
            raise Unavailable("Every database connection is busy. Try again shortly.") from None
        except (sa.exc.DBAPIError, driver.Error) as error:
            cause = getattr(error, "orig", error)
            state = getattr(cause, "sqlstate", None) or getattr(cause, "sqlite_errorname", "")
            if state in ("40P01", "40001"):
                raise _Deadlock("The database is too contended. Try again shortly.") from None
            outage = isinstance(cause, driver.OperationalError) and state != "SQLITE_ERROR" and state[:2] != "54"
            lost = getattr(error, "connection_invalidated", False) or state == "25P03"  # cut off for idling
            if not (outage or lost or state in ("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                raise
            reason = str(cause).partition("\n")[0]
            raise Unavailable(
                f"The database at {self.engine.url} can't be used: {reason}. "
                "Check that it is running and has disk space, and that REMIT_DATABASE_URL is right."
            ) from None

    def close(self) -> None:
        self.changes.close()
        self.engine.dispose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _preparing(attempt: Callable[[Prepared], R]) -> R:
    prepared: Prepared = {}
    while True:
        try:
            return attempt(prepared)
        except NeededOutside as needed:
            needed.do(prepared)
