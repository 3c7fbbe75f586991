"""JSON as providers and programs really write it. The official SDKs take more than the standard allows."""

import json
import math
from typing import Any

import orjson

from remit.domain.text import map_strings


def loads(data: bytes | str) -> Any:
    """A value that can be stored and sent on. Raises `ValueError`."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return mended(with_surrogates(data))


def with_surrogates(data: bytes | str) -> Any:
    """Takes a byte order mark, invalid UTF-8, control characters and NaN. Half of a surrogate pair is kept."""
    text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
    try:
        return json.loads(text, strict=False, parse_constant=_finite, parse_float=_finite, parse_int=_integer)
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None


def mended(value: Any) -> Any:
    """Halves of a surrogate pair are joined, and one that stands alone becomes U+FFFD."""
    try:
        return map_strings(value, lambda text: text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _integer(text: str) -> float | None:
    """Past 64 bits it becomes a float, as it does in orjson, which could not write it."""
    return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**64 else _finite(text)
