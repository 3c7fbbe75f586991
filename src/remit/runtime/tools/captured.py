"""What a function was made with, so that a closure for one customer can be told from that for another."""

import dis
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any
from uuid import UUID

_MAX_DEPTH = 4
_LASTING = (str, bytes, int, UUID)  # floats are mostly times and amounts, which differ after a restart


def digests(function: Callable[..., Any]) -> dict[str, str]:
    """For each captured variable, a digest of the text and whole numbers that the function reads from it."""
    return {
        name: "" if value is None else hashlib.sha256(repr(value).encode()).hexdigest()[:12]
        for name, value in _captured(function, 0)
    }


def _captured(function: Any, depth: int) -> Iterator[tuple[str, object]]:
    if depth > _MAX_DEPTH:
        return
    given: dict[str, Any] = {}
    while isinstance(function, partial):
        given |= {f"argument {n + 1}": value for n, value in enumerate(function.args)} | function.keywords
        function = function.func
    if inspect.ismethod(function):
        given["self"], function = function.__self__, function.__func__
    elif not (inspect.isroutine(function) or inspect.isclass(function)):
        given["self"], function = function, type(function).__call__
    code = getattr(function, "__code__", None)
    reads, writes = _names_in(code) if code else (frozenset(), frozenset())
    if code:
        given |= {
            name: _contents(cell) for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
        }
    if code and "<locals>" in code.co_qualname:  # `def f(customer=customer)` captures too
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        given |= defaults | (function.__kwdefaults__ or {})
    for name, value in given.items():
        if inspect.isroutine(value) or isinstance(value, partial):
            yield from _captured(value, depth + 1) if value is not function else ()
        elif not (value is None or inspect.isclass(value) or inspect.ismodule(value)):
            yield name, None if name in writes else _identity(value, reads - writes, 0)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


@lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes and keys that it may read, and the attributes and variables that it assigns."""
    reads = {"id", "pk", *code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    writes = {each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_ATTR", "STORE_DEREF")}
    for inner in filter(inspect.iscode, code.co_consts):
        reads, writes = reads | _names_in(inner)[0], writes | _names_in(inner)[1]
    return frozenset(reads), frozenset(writes)


def _identity(value: Any, names: frozenset[str], depth: int) -> object:
    """None where nothing lasting says which one it is. No property is evaluated, since that may do anything."""
    if isinstance(value, _LASTING):
        return value
    if depth > 1:
        return None
    if isinstance(value, tuple):
        return [_identity(each, names, depth + 1) for each in value[:100]]
    if isinstance(value, dict):  # a dict of counts is state, so its numbers count only as ids
        found = {name: value[name] for name in names if name in value}
        found = {name: each for name, each in found.items() if not isinstance(each, int) or name.lower().endswith("id")}
    else:
        found = {name: _attribute(value, name) for name in names if not name.startswith("__")}
    parts = ((name, _identity(each, names, depth + 1)) for name, each in sorted(found.items()) if each is not None)
    return [(name, part) for name, part in parts if part is not None] or _of_record(value)


def _of_record(value: Any) -> object:
    """A dataclass or a model that the function only hands on is known by its ids, or else by its text."""
    fields = getattr(type(value), "__dataclass_fields__", None) or getattr(type(value), "__pydantic_fields__", ())
    held = [(name, each) for name in fields if isinstance(each := _attribute(value, name), _LASTING)]
    ids = [(name, each) for name, each in held if name.endswith("_id")]
    return ids or [(name, each) for name, each in held if not isinstance(each, int)] or None


def _attribute(value: Any, name: str) -> Any:
    found = inspect.getattr_static(value, name, None)
    if inspect.ismemberdescriptor(found):  # a slot
        return getattr(value, name, None)
    return None if hasattr(type(found), "__get__") else found
