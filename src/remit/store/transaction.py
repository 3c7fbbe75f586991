"""One transaction, and the few statement shapes that every operation uses."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from remit.domain import clock
from remit.domain.errors import RemitError
from remit.settings import Settings
from remit.store import bulk
from remit.store.types import db_now, dump_json

P = ParamSpec("P")
R = TypeVar("R")
Row: TypeAlias = sa.Row[*tuple[Any, ...]]
Values: TypeAlias = Mapping[str, Any]
Prepared: TypeAlias = dict[object, Any]  # what was worked out for an operation outside its transaction
_ID = attrgetter("id")


class NeededOutside(Exception):
    """An operation needs slow work done first. `Database` rolls back, does it, and runs the operation again."""

    def __init__(self, work: Callable[..., object], args: tuple[Hashable, ...]) -> None:
        self.work, self.arguments = work, args

    def do(self, prepared: Prepared) -> None:
        try:
            prepared[self.work, self.arguments] = self.work(*self.arguments)
        except RemitError as error:  # raised where it was asked for, which may handle it
            prepared[self.work, self.arguments] = error


class Tx:
    """On PostgreSQL, lock goals, then tasks, runs and limits, each in id order. SQLite has one writer."""

    def __init__(self, connection: sa.Connection, settings: Settings, prepared: Prepared | None = None) -> None:
        self.connection = connection
        self.settings = settings
        self.now = clock.now()
        self.postgres = connection.dialect.name == "postgresql"
        self.announced = False
        self._known: dict[object, Any] = {}
        self._prepared = prepared or {}
        self._deferred: dict[tuple[Callable[[Tx, int], None], int], None] = {}
        self._locked: defaultdict[sa.Table, set[object]] = defaultdict(set)

    def announce(self) -> None:
        """Hint to workers and watchers, after the commit, that there is something new."""
        self.announced = True

    def once(self, read: "Callable[Concatenate[Tx, P], R]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        """`read(tx, ...)`, made once in this transaction. Only for what the transaction doesn't itself change."""
        if (key := (read, args, *kwargs.items())) not in self._known:
            self._known[key] = read(self, *args, **kwargs)
        found: R = self._known[key]
        return found

    def outside(self, work: Callable[..., R], /, *args: Hashable) -> R:
        """`work(*args)`, such as hashing a file, done while no transaction is open. It may be a moment old."""
        if (work, args) not in self._prepared:
            raise NeededOutside(work, args)
        if isinstance(found := self._prepared[work, args], RemitError):
            raise found
        return cast(R, found)

    def defer(self, action: "Callable[[Tx, int], None]", key: int) -> None:
        """Call `action(tx, key)` before the commit, once however often it is asked for."""
        self._deferred[action, key] = None

    def settle(self) -> None:
        """Do what was deferred. An operation calls this before it reads back what it has changed."""
        while self._deferred:
            action, key = first = next(iter(self._deferred))
            del self._deferred[first]
            action(self, key)

    def db_time(self) -> float:
        return float(self.scalar(_DB_TIME))

    def snapshot(self) -> None:
        """Make every read in this transaction see the same moment. Call it before the first."""
        if self.postgres:
            self.connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    def execute(self, statement: sa.Executable, params: Values | None = None) -> sa.CursorResult[*tuple[Any, ...]]:
        return self.connection.execute(statement, params)

    def send(self, statement: str, *params: str) -> None:
        """Straight to the driver: on a statement that returns nothing, SQLAlchemy would cost the most."""
        self.connection.connection.cursor().execute(statement, params)

    def all(self, statement: sa.Executable, params: Values | None = None) -> Sequence[Row]:
        return self.execute(statement, params).all()

    def first(self, statement: sa.Executable, params: Values | None = None) -> Row | None:
        return self.execute(statement, params).first()

    def scalar(self, statement: sa.Executable, params: Values | None = None) -> Any:
        return self.execute(statement, params).scalar()

    def column(self, statement: sa.Executable, params: Values | None = None) -> list[Any]:
        return list(self.execute(statement, params).scalars())

    def count(self, table: sa.FromClause, *where: sa.ColumnElement[bool]) -> int:
        return int(self.scalar(sa.select(sa.func.count()).select_from(table).where(*where)))

    def exists(self, *where: sa.ColumnElement[bool]) -> bool:
        return bool(self.scalar(sa.select(sa.exists().where(*where))))

    def find(self, table: sa.Table, key: object, *, lock: bool = False) -> Row | None:
        return self.first(_by_id(table, lock), {"_id": key})

    def get(self, table: sa.Table, key: object, *, lock: bool = False) -> Row:
        """A row that a foreign key or an earlier read says exists."""
        return self.execute(_by_id(table, lock), {"_id": key}).one()

    def lock(self, table: sa.Table, keys: Iterable[object]) -> None:
        """Lock rows without reading them. A key of None is skipped."""
        if self.postgres and (new := set(keys) - self._locked[table] - {None}):
            self.lock_all(table, new, "id")
            self._locked[table] |= new

    def lock_all(self, table: sa.Table, keys: Collection[object], *columns: str) -> Sequence[Row]:
        """Lock the rows that exist, in id order, and return `columns` of them (all, by default)."""
        return self.all(_by_ids(table, columns), {"ids": list(keys)}) if keys else []

    def insert(self, table: sa.Table, /, **values: Any) -> Row:
        return self.execute(_insert_returning(table), self._stamped(table, values)).one()

    def insert_many(self, table: sa.Table, rows: Sequence[Values]) -> None:
        """Values are those of JSON, or moments in UTC: not bytes."""
        self._for_all(bulk.insert, table, rows)

    def insert_new(self, table: sa.Table, /, **values: Any) -> Row | None:
        """Insert, or return None if a unique constraint says that the row is already there."""
        insert = postgresql.insert if self.postgres else sqlite.insert
        return self.first(insert(table).on_conflict_do_nothing().returning(table), self._stamped(table, values))

    def update(self, table: sa.Table, key: object, /, **values: Any) -> Row:
        return self.execute(_update_returning(table), {"_id": key, **values}).one()

    def update_many(self, table: sa.Table, rows: Sequence[Values]) -> None:
        """Like `insert_many`. Each row has an `_id` of its own."""
        self._for_all(bulk.update, table, rows)

    def insert_all(self, table: sa.Table, rows: Sequence[Values]) -> list[Row]:
        """Like `insert_many`, and returns the rows in id order."""
        return sorted(self._returning(bulk.insert, table, [self._stamped(table, row) for row in rows]), key=_ID)

    def update_all(self, table: sa.Table, rows: Sequence[Values]) -> list[Row]:
        """Like `update_many`, and returns the rows in the order given."""
        found = {row.id: row for row in self._returning(bulk.update, table, rows)}
        return [found[row["_id"]] for row in rows]

    def _for_all(self, build: Callable[..., str], table: sa.Table, rows: Sequence[Values]) -> None:
        for statement, text in self._statements(build, table, rows):
            self.send(statement, text)

    def _returning(self, build: Callable[..., str], table: sa.Table, rows: Sequence[Values]) -> Iterator[Row]:
        for statement, text in self._statements(build, table, rows):
            yield from self.all(bulk.returning(self.connection.dialect, table, statement), {"rows": text})

    def _statements(self, build: Callable[..., str], table: sa.Table, rows: Sequence[Values]) -> list[tuple[str, str]]:
        """One for each set of keys among the rows, with its parameter."""
        alike: defaultdict[tuple[str, ...], list[Values]] = defaultdict(list)
        for row in rows:
            alike[tuple(row)].append(row)
        return [(build(self.connection.dialect, table, names), dump_json(group)) for names, group in alike.items()]

    def _stamped(self, table: sa.Table, values: Values) -> Values:
        return {"created_at": self.now, **values} if "created_at" in table.c else values


# Building a statement costs more than running it, so the common ones are built once.
_DB_TIME = sa.select(db_now())


@cache
def _by_id(table: sa.Table, lock: bool) -> sa.Executable:
    query = sa.select(table).where(table.c.id == sa.bindparam("_id"))
    return query.with_for_update(key_share=True) if lock else query


@cache
def _by_ids(table: sa.Table, columns: tuple[str, ...]) -> sa.Executable:
    query = sa.select(*(table.c[name] for name in columns or table.c.keys()))
    return query.where(bulk.among(table.c.id, "ids")).order_by(table.c.id).with_for_update(key_share=True)


@cache
def _insert_returning(table: sa.Table) -> sa.Executable:
    return table.insert().returning(table)


@cache
def _update_returning(table: sa.Table) -> sa.Executable:
    return table.update().where(table.c.id == sa.bindparam("_id")).returning(table)
