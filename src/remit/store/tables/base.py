"""Shorthand for declaring tables. Columns are NOT NULL unless they say `null=True`."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from remit.store.types import Serial, Text, Timestamp, Uuid

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ck": "ck_%(table_name)s_%(constraint_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def column(name: str, kind: Any = Text, *, null: bool = False, default: str | None = None) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=null, server_default=None if default is None else sa.text(default))


def count(name: str) -> sa.Column[Any]:
    return column(name, sa.BigInteger, default="0")


def flag(name: str) -> sa.Column[Any]:
    return sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false())


def moment(name: str) -> sa.Column[Any]:
    return column(name, Timestamp, null=True)


def created_at() -> sa.Column[Any]:
    return column("created_at", Timestamp)


def one_of(name: str, values: Iterable[str]) -> sa.CheckConstraint:
    return sa.CheckConstraint(f"{name} IN ({', '.join(repr(str(value)) for value in values)})", name=name)


def ref(name: str, target: str, *, null: bool = False, on_delete: str = "CASCADE") -> sa.Column[Any]:
    kind = Uuid if target in ("users", "runs", "steps") else Serial
    return sa.Column(name, kind, sa.ForeignKey(f"{target}.id", ondelete=on_delete), nullable=null)


def link(name: str, target: str) -> sa.Column[Any]:
    """A reference that outlives its target."""
    return ref(name, target, null=True, on_delete="SET NULL")


def index(*columns: str, where: str | None = None, name: str | None = None, unique: bool = False) -> sa.Index:
    condition = None if where is None else sa.text(where)
    return sa.Index(name, *columns, unique=unique, sqlite_where=condition, postgresql_where=condition)


def sparse_index(name: str, *more: str) -> sa.Index:
    return index(name, *more, where=f"{name} IS NOT NULL")


def serial_table(name: str, *items: sa.schema.SchemaItem) -> sa.Table:
    """A table whose integer ids are never reused."""
    return sa.Table(name, metadata, sa.Column("id", Serial, primary_key=True), *items, sqlite_autoincrement=True)


def uuid_table(name: str, *items: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(name, metadata, sa.Column("id", Uuid, primary_key=True), *items)
