"""Column types and SQL functions that behave alike on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql.json import JSONB
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from remit.domain.text import map_strings, storable


class Text(sa.TypeDecorator[str]):
    """Text that passes the one storage boundary, whoever wrote it."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and storable(value)


class Timestamp(sa.TypeDecorator[datetime]):
    """A moment in UTC. SQLite keeps no zone, so it is put back on the way out."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


# Dashed text on SQLite, so that an id can be pasted from Remit's output into a query.
Uuid = sa.Text().with_variant(sa.Uuid(as_uuid=False), "postgresql")
# SQLite numbers rows only for a key spelled INTEGER, which is 64 bits there anyway.
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
Json = sa.JSON(none_as_null=True).with_variant(JSONB(none_as_null=True), "postgresql")


def dump_json(value: Any) -> str:
    try:
        text = orjson.dumps(value).decode()
        if "\\u0000" not in text:
            return text
    except orjson.JSONEncodeError:
        pass  # a lone surrogate
    return orjson.dumps(map_strings(value, storable)).decode()


class db_now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, so that hosts with skewed clocks agree on leases."""

    type = sa.Double()
    inherit_cache = True


@compiles(db_now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(db_now, "postgresql")
def _postgres_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', statement_timestamp())"
