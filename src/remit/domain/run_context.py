"""The data that an application keeps with a run or a goal, for its Python tools alone."""

import json
from typing import Any

import orjson
import pydantic_core

from remit.domain.errors import Invalid

MAX_BYTES = 64 * 1024
_REMEDY = "Keep ids in it, and let the tools look up the rest."


def checked(value: Any) -> dict[str, Any] | None:
    """A dict, a pydantic model or a dataclass, as JSON that both databases give back unchanged."""
    if value is None:
        return None
    try:
        plain = pydantic_core.to_jsonable_python(value, inf_nan_mode="constants")
        stored = orjson.dumps(plain)
    except (ValueError, TypeError) as error:
        raise Invalid(f"It is stored as JSON, and this can't be ({error}). {_REMEDY}") from None
    if not isinstance(plain, dict):
        raise Invalid('Give keys and values, such as {"customer": 42}.')
    if len(stored) > MAX_BYTES:
        raise Invalid(f"It takes {len(stored):,} bytes as JSON, and the limit is {MAX_BYTES:,}. {_REMEDY}")
    if json.loads(stored) != plain or b"\\u0000" in stored.replace(b"\\\\", b""):
        raise Invalid("It holds NaN, an infinity or a NUL character, which can't be stored. Leave that out.")
    if b'"**********"' in stored:
        raise Invalid(f"It holds a secret field, which would be stored as asterisks. {_REMEDY}")
    return plain
