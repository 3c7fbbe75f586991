"""Backups. A backup is a SQLite file whichever database it came from, so restoring one also moves between them."""

import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from remit.domain.errors import Conflict, Invalid
from remit.store import copies, schema
from remit.store import tables as t
from remit.store.database import Database
from remit.store.transaction import Tx

_BATCH = 500
_SEQUENCES = sa.table("sqlite_sequence", sa.column("name"), sa.column("seq"))


def save(db: Database, path: Path, add: Callable[[Database], object] = lambda _: None) -> dict[str, int]:
    """Write the database as it is at one moment, while work goes on. Returns the rows of each table.

    `add` is given the file before it gets its name, to add what its rows refer to.
    """
    if path.exists():
        raise Invalid(f"{path} already exists, and a backup replaces nothing. Name a new file.")
    if db.read(_is_empty):  # a scheduled job with the wrong home would otherwise report success for ever
        raise Invalid(
            f"The database at {db.engine.url} is empty, so there is nothing to back up. "
            "Check REMIT_HOME and REMIT_DATABASE_URL."
        )
    with copies.drafting(path) as draft:
        if not db.postgres:
            copies.copy(Path(str(db.engine.url.database)), draft)
        with _opened(db, draft) as file:
            if db.postgres:
                schema.upgrade(file.engine)
                with db.reading() as source, file.writing() as target:
                    source.snapshot()
                    schema.take_time(source.connection)
                    _transfer(source, target)
            add(file)
            return file.read(_count)


def restore(db: Database, path: Path, load: Callable[[Database], object] = lambda _: None) -> dict[str, int]:
    """Load a backup, of this release or an earlier one, into an empty database: all of it or nothing.

    `load` is first given a copy of the file, to put in place what its rows refer to.
    """
    db.read(_require_empty)
    db.settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The backup itself is only read. It is this copy that gets upgraded.
    with tempfile.TemporaryDirectory(dir=db.settings.home, prefix=".restore.") as folder:
        try:
            copies.copy(path, copy := Path(folder, path.name))
        except sqlite3.Error as error:
            raise Invalid(
                f"{path} can't be restored ({error}). "
                f"Name a file that `remit backup` wrote, and check that {db.settings.home} has room for it."
            ) from None
        with _opened(db, copy) as file:
            file.read(_require_backup, path)
            schema.upgrade(file.engine, back_up=False)
            load(file)
            with file.reading() as source, db.writing() as target:
                schema.take_time(target.connection)
                if target.postgres:
                    target.connection.exec_driver_sql("LOCK TABLE users IN EXCLUSIVE MODE")
                _require_empty(target)
                target.execute(t.users.delete())
                _transfer(source, target)
                if target.postgres:
                    target.connection.exec_driver_sql(f"ANALYZE {', '.join(t.metadata.tables)}")
                return _count(target)


def _opened(db: Database, path: Path) -> Database:
    return Database(db.settings.model_copy(update={"database_url": f"sqlite:///{path}"}), check_schema=False)


def _count(tx: Tx) -> dict[str, int]:
    return schema.count_rows(tx.connection)


def _is_empty(tx: Tx) -> bool:
    """Any command makes the first user, so one user who owns nothing doesn't count."""
    others = (sa.exists().select_from(table) for table in t.metadata.tables.values() if table is not t.users)
    return tx.count(t.users) <= 1 and not any(tx.scalar(sa.select(rows)) for rows in others)


def _require_empty(tx: Tx) -> None:
    if not _is_empty(tx):
        raise Conflict(
            f"The database at {tx.connection.engine.url} is in use, and a restore replaces nothing. "
            "Point REMIT_DATABASE_URL at an empty one, or move the old file away.",
            code="not_empty",
        )


def _require_backup(tx: Tx, path: Path) -> None:
    if not sa.inspect(tx.connection).has_table("runs") or schema.version(tx.connection, path) is None:
        raise Invalid(f"{path} is not a backup of Remit. Name a file that `remit backup` wrote.")
    if tx.scalar(sa.text("PRAGMA quick_check(1)")) != "ok" or tx.first(sa.text("PRAGMA foreign_key_check")):
        raise Invalid(f"{path} is damaged. Restore another backup.")


def _transfer(source: Tx, target: Tx) -> None:
    links: list[tuple[sa.Table, list[dict[str, Any]]]] = []
    for table in t.metadata.sorted_tables:
        # These may name a row that isn't there yet, so they are filled in last.
        late = [key.parent.name for key in table.foreign_keys if key.use_alter or key.column.table is table]
        size = table.info.get("rows_at_once", _BATCH)
        query = sa.select(table).order_by(*table.primary_key).execution_options(yield_per=size)
        for batch in source.execute(query).mappings().partitions():
            target.connection.execute(table.insert(), [{**row, **dict.fromkeys(late)} for row in batch])
            linked = (row for row in batch if any(row[name] is not None for name in late))
            links.append((table, [{"_id": row["id"], **{name: row[name] for name in late}} for row in linked]))
        if table.dialect_options["sqlite"]["autoincrement"] and (last := _last_id(source, table)):
            _set_last_id(target, table, last)
    for table, rows in links:
        target.update_many(table, rows)


def _last_id(tx: Tx, table: sa.Table) -> int:
    """It may be past the highest row's, and an id is never used twice."""
    if tx.postgres:
        query = sa.select(sa.func.pg_sequence_last_value(sa.func.pg_get_serial_sequence(table.name, "id")))
    else:
        query = sa.select(_SEQUENCES.c.seq).where(_SEQUENCES.c.name == table.name)
    return max(tx.scalar(query) or 0, tx.scalar(sa.select(sa.func.max(table.c.id))) or 0)


def _set_last_id(tx: Tx, table: sa.Table, last: int) -> None:
    if tx.postgres:
        tx.execute(sa.select(sa.func.setval(sa.func.pg_get_serial_sequence(table.name, "id"), last)))
    else:
        tx.execute(_SEQUENCES.delete().where(_SEQUENCES.c.name == table.name))
        tx.execute(_SEQUENCES.insert().values(name=table.name, seq=last))
