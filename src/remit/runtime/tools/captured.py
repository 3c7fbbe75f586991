"""What a function was made with, so that a closure for one customer can be told from that for another."""

import dis
import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType
from typing import Any
from uuid import UUID

from remit.domain.python_tools import MAY_CHANGE

_MAX_CALL_DEPTH, _MAX_FIELD_DEPTH, _MAX_ITEMS = 6, 2, 100
_LASTING = (str, bytes, int, UUID, PurePath)  # floats are mostly times and amounts, which differ after a restart
# Only its name tells a counter from a customer's number, or a password from a customer's name.
_PASSING = re.compile(
    r"(^|[._])(count(er)?|calls|attempts?|retries|now|today|time(stamp)?|started|deadline|\w+_at|pid|port"
    r"|(request|trace|span|correlation)_id|(tmp|temp)_?(dir|file|path)?)$",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"passw|secret|token|api_?key|access_key|credential|authoriz|(^|[._])(pwd|pin|dsn)$", re.I)
_LOCATION = re.compile(r"/|\w[\w+]*://")
_WHOSE = re.compile(r"_?(id|pk|email|(customer|user|tenant|account|org|owner)(_?(id|name))?)", re.IGNORECASE)

Found = Iterator[tuple[str, object]]  # each value by a name such as `order.id`, or None where it can't be compared


def digests(function: Callable[..., Any]) -> dict[str, str]:
    """A digest of each lasting value that it captured, and "" for each other variable."""
    found: dict[str, str] = {}
    for name, value in _captured(function, ()):
        while name in found:  # two helpers may each have a `self`
            name += "'"
        found[name] = _digest(name.rstrip("'"), value)
    return found


def _digest(name: str, value: object) -> str:
    if value is None or _PASSING.search(name):
        return ""
    digest = hashlib.sha256(repr(value).encode()).hexdigest()
    if _CREDENTIAL.search(name) or isinstance(value, PurePath) or (isinstance(value, str) and _LOCATION.match(value)):
        return MAY_CHANGE + digest[:4]  # too short to confirm a guess at a password
    return digest[:12]


def _captured(function: Any, callers: tuple[int, ...]) -> Found:
    if id(function) in callers:
        return
    if len(callers) > _MAX_CALL_DEPTH:
        yield "helper", None
        return
    code, variables = _variables(function)
    reads, writes = _names_in(code) if code else (frozenset(), frozenset())
    for name, value in variables:
        if inspect.isroutine(value) or isinstance(value, partial):
            yield from _captured(value, (*callers, id(function)))
        elif not (inspect.isclass(value) or inspect.ismodule(value)):
            yield from (name not in writes and list(_parts(name, value, reads, writes, 0))) or [(name, None)]


def _variables(function: Any) -> tuple[CodeType | None, list[tuple[str, Any]]]:
    """A callable's code, and the values that it holds."""
    held: list[tuple[str, Any]] = []
    while not inspect.isfunction(function):
        if isinstance(function, partial):
            held += zip(_positional_names(function), function.args, strict=False)
            held += function.keywords.items()
            function = function.func
        elif inspect.ismethod(function):
            held.append(("self", function.__self__))
            function = function.__func__
        elif inspect.isclass(function):
            return None, held
        elif (wrapped := inspect.getattr_static(function, "__wrapped__", None)) and inspect.isroutine(function):
            function = wrapped  # a cache, or another tool
        elif inspect.isfunction(call := type(function).__call__):
            held.append(("self", function))
            function = call
        else:  # written in C, such as a dict's `get`
            owner = getattr(function, "__self__", function)
            return None, held if owner is None or inspect.isroutine(owner) else [*held, ("self", owner)]
    code = function.__code__
    held += zip(code.co_freevars, map(_contents, function.__closure__ or ()), strict=True)
    if "<locals>" in code.co_qualname:  # `def f(customer=customer)` captures too
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        held += (each for each in (defaults | (function.__kwdefaults__ or {})).items() if each[1] is not None)
    return code, held


def _positional_names(function: partial[Any]) -> list[str]:
    code = getattr(inspect.unwrap(function.func), "__code__", None)
    named = code.co_varnames[inspect.ismethod(function.func) : code.co_argcount] if code else ()
    return [*named, *(f"argument {n + 1}" for n in range(len(named), len(function.args)))]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


@lru_cache(1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The attributes and keys that it may read, and the attributes and variables that it assigns."""
    reads = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    writes = {each.argval for each in dis.get_instructions(code) if each.opname in ("STORE_ATTR", "STORE_DEREF")}
    for inner in filter(inspect.iscode, code.co_consts):
        reads, writes = reads | _names_in(inner)[0], writes | _names_in(inner)[1]
    return frozenset(reads), frozenset(writes)


@lru_cache(1024)
def _reassigned(kind: type) -> frozenset[str]:
    """The attributes that its objects assign after they are made. The numbers among them are counts."""
    methods = (each for base in kind.__mro__ for name, each in vars(base).items() if not name.endswith("init__"))
    return frozenset().union(*(_names_in(each.__code__)[1] for each in methods if inspect.isfunction(each)))


def _parts(name: str, value: Any, reads: frozenset[str], writes: frozenset[str], depth: int) -> Found:
    """What says which one it is. No property is evaluated, since that may do anything."""
    if isinstance(value, _LASTING):
        yield name, value
    elif isinstance(value, Enum):
        yield name, value.name
    elif depth < _MAX_FIELD_DEPTH:
        for key, each in _fields(value, reads, writes):
            yield from _parts(f"{name}.{key}", each, reads, writes, depth + 1)


def _fields(value: Any, reads: frozenset[str], writes: frozenset[str]) -> Iterable[tuple[object, Any]]:
    """Those that the function reads, and those that say whose it is, since the function may only hand it on."""
    if isinstance(value, tuple):
        return zip(getattr(value, "_fields", range(_MAX_ITEMS)), value, strict=False)
    if isinstance(value, dict):
        names = _wanted(value if len(value) <= _MAX_ITEMS else ["id"], reads)
        found = {name: value[name] for name in names if name in value}
        # A dict's numbers are mostly state, so they count only as ids.
        return [(name, each) for name, each in found.items() if not isinstance(each, int) or _is_id(name)]
    kind: type = type(value)
    own = _own(value)
    attribute = partial(_attribute, value, own)
    state = writes | {name for name in _reassigned(kind) if isinstance(attribute(name), int) and not _is_id(name)}
    declared = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", ())
    names = _wanted_attributes((*declared, *own, "id"), reads)
    found = {name: each for name in names if name not in state and (each := attribute(name)) is not None}
    if any(isinstance(each, _LASTING) for each in found.values()):
        return found.items()
    # A dataclass or a model is otherwise known by its ids, or else by its text.
    held = {name: attribute(name) for name in declared if name not in state}
    ids = {name: each for name, each in held.items() if _is_id(name)}
    return (found | (ids or {name: each for name, each in held.items() if not isinstance(each, int)})).items()


def _wanted(present: Iterable[object], reads: frozenset[str]) -> list[str]:
    whose = (name for name in present if isinstance(name, str) and _WHOSE.fullmatch(name))
    return sorted(name for name in reads.union(whose) if not name.startswith("__"))


_wanted_attributes = lru_cache(1024)(_wanted)  # not a dict's keys, which may be anyone's data


def _is_id(name: str) -> bool:
    return name.endswith(("_id", "Id", "ID")) or bool(_WHOSE.fullmatch(name))


def _own(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _attribute(value: Any, own: dict[str, Any], name: str) -> Any:
    of_class = next((vars(base)[name] for base in type(value).__mro__ if name in vars(base)), None)
    if inspect.ismemberdescriptor(of_class):  # a slot
        return getattr(value, name, None)
    # An ORM's column is a descriptor, which keeps the loaded value under its own name.
    return own.get(name, None if hasattr(type(of_class), "__get__") else of_class)
