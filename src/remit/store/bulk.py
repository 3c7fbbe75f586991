"""Statements over many rows, which travel as one JSON parameter.

The database unpacks them, so a batch costs Python one call however large it is, and meets no limit on parameters.
"""

from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from remit.store.types import Json, Timestamp


@cache
def insert(dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]) -> str:
    source, values = _unpack(dialect, {name: table.c[name] for name in names})
    columns = ", ".join(f'"{name}"' for name in names)
    return f"INSERT INTO {table.name} ({columns}) SELECT {', '.join(values.values())} FROM {source}"


@cache
def update(dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]) -> str:
    source, values = _unpack(dialect, {name: table.c["id" if name == "_id" else name] for name in names})
    changes = ", ".join(f'"{name}" = {value}' for name, value in values.items() if name != "_id")
    return f"UPDATE {table.name} SET {changes} FROM {source} WHERE {table.name}.id = {values['_id']}"


@cache
def returning(dialect: sa.Dialect, table: sa.Table, statement: str) -> sa.Executable:
    """One of the above, which returns the rows that it wrote. Its parameter is `rows`."""
    columns = ", ".join(f'{table.name}."{column.name}"' for column in table.c)
    named = statement.replace("%s" if dialect.name == "postgresql" else "?", ":rows")
    return sa.text(f"{named} RETURNING {columns}").columns(*table.c)


def _unpack(dialect: sa.Dialect, columns: dict[str, sa.Column[Any]]) -> tuple[str, dict[str, str]]:
    """The FROM item that yields the rows, and each field's expression."""
    if dialect.name == "postgresql":
        fields = ", ".join(f'"{name}" {column.type.compile(dialect)}' for name, column in columns.items())
        return f"json_to_recordset(CAST(%s AS json)) AS given({fields})", {name: f'given."{name}"' for name in columns}
    return "json_each(?) AS given", {name: _sqlite_field(name, column) for name, column in columns.items()}


def _sqlite_field(name: str, column: sa.Column[Any]) -> str:
    value = f"json_extract(given.value, '$.{name}')"
    if isinstance(column.type, Timestamp):  # from ISO 8601 in UTC to the form that SQLAlchemy stores
        return f"substr(replace(replace({value}, 'T', ' '), '+00:00', '.000000'), 1, 26)"
    return value


class _Among(FunctionElement[bool]):
    inherit_cache = True


def among(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    """`column` is in the list that the parameter `name` holds."""
    return _Among(column, sa.bindparam(name, type_=Json))


@compiles(_Among, "sqlite")
def _sqlite_among(element: _Among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({values}))"


@compiles(_Among, "postgresql")
def _postgres_among(element: _Among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    kind = next(iter(element.clauses)).type.compile(compiler.dialect)
    return f"{column} = ANY (ARRAY(SELECT jsonb_array_elements_text({values})::{kind}))"


class _FoundBy(FunctionElement[bool]):
    inherit_cache = True


def found_by(column: sa.ColumnElement[Any], query: sa.CompoundSelect[Any]) -> sa.ColumnElement[bool]:
    """`column IN (query)`, with the query run first. Free to join, PostgreSQL may walk the whole outer table."""
    return _FoundBy(column, query.scalar_subquery())


@compiles(_FoundBy)
def _found_by(element: _FoundBy, compiler: Any, **options: Any) -> str:
    column, query = (compiler.process(part, **options) for part in element.clauses)
    return f"{column} = ANY (ARRAY{query})" if compiler.dialect.name == "postgresql" else f"{column} IN {query}"


def without_index(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    """The same text, as an expression that keeps the planner from choosing this column's index."""
    return column + ""
