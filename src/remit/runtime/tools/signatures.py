"""Reading a callable's signature: what the model is shown, and how its arguments are checked and passed."""

import inspect
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Generic, get_args, get_origin

import orjson
import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import TypeVar

from remit.domain.errors import Invalid
from remit.domain.parsing import describe, refuse
from remit.domain.specs import Spec
from remit.runtime.core.tool import schema_of

T_co = TypeVar("T_co", covariant=True, default=dict[str, Any])
_Parameter = inspect.Parameter
# From Python 3.14, reading a signature evaluates every annotation unless it is asked for forward references.
_UNEVALUATED: dict[str, Any] = {"annotation_format": 3} if sys.version_info >= (3, 14) else {}


@dataclass(frozen=True)
class Context(Generic[T_co]):
    """A tool's parameter of this type gets the run's `context`, and the model never sees it.

    With `Context[Customer]`, `data` is validated as that type. Each call gets a copy of its own.
    """

    data: T_co
    run_id: str = ""


def innermost(function: Any) -> Any:
    """What holds the code, annotations and docstring, behind partials, decorators, methods and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return innermost(function.func)
    if inspect.ismethod(function):
        return innermost(function.__func__)
    return function if inspect.isroutine(function) or inspect.isclass(function) else innermost(function.__call__)


class Signature:
    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name, self._function = name, function
        inner = innermost(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._parameters = self._open_parameters()
        self._fields = [(each.name, f"p{index}") for index, each in enumerate(self._parameters)]
        self._positional = [each.name for each in self._parameters if each.kind == each.POSITIONAL_ONLY]
        self.description, notes = _documentation(function, inner)
        self._contexts: dict[str, pydantic.TypeAdapter[Any]] = {}
        fields: dict[str, Any] = {}
        for index, each in enumerate(self._parameters):
            hint = self._hint(each, inner)
            if (wanted := _context_type(hint)) is not None:
                self._contexts[each.name] = self._adapter(each.name, wanted)
            else:
                fields[f"p{index}"] = _field(each, hint, notes.get(each.name))
        try:
            self.model, self.schema = _model(name, fields)
        except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
            raise self._unfit(fields) from None

    def _open_parameters(self) -> list[_Parameter]:
        """Without those that a partial has fixed, which the model could otherwise set to something else."""
        try:
            parameters = inspect.signature(self._function, **_UNEVALUATED).parameters.values()
        except (TypeError, ValueError) as error:
            raise Invalid(f"Tool {self._name} has no signature to read ({error}). Wrap it in a function.") from None
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                raise Invalid(
                    f"Tool {self._name} takes {each}, which a model can't pass. "
                    "Use named parameters, and functools.wraps in a decorator."
                )
        fixed, layer = set[str](), self._function
        while isinstance(layer := inspect.unwrap(layer, stop=lambda each: isinstance(each, partial)), partial):
            fixed, layer = fixed | layer.keywords.keys(), layer.func
        return [each for each in parameters if each.name not in fixed]

    def _hint(self, parameter: _Parameter, inner: Any) -> Any:
        """Each is resolved alone, so that a return type that only a type checker imports is no obstacle."""
        if parameter.annotation is parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
        names = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
        try:
            return typing.get_type_hints(holder, names, {}, include_extras=True)["it"]
        except NameError:
            pass
        try:  # a postponed annotation may name a local of the function that defines the tool
            return typing.get_type_hints(holder, names, _callers_locals(), include_extras=True)["it"]
        except NameError as error:
            raise Invalid(
                f"Tool {self._name}: the type of {parameter.name} can't be found ({error}). "
                "Import or define it before the tool, and not under TYPE_CHECKING."
            ) from None

    def _adapter(self, parameter: str, wanted: Any) -> pydantic.TypeAdapter[Any]:
        try:
            return pydantic.TypeAdapter(wanted)
        except pydantic.PydanticUserError:
            raise Invalid(
                f"Tool {self._name}: {parameter} is stored as JSON, which can't be read as {wanted}. "
                "Use a pydantic model, a dataclass or a TypedDict."
            ) from None

    def _unfit(self, fields: dict[str, Any]) -> Invalid:
        unfit = []
        for key, field in fields.items():
            try:
                _model(self._name, {key: field})
            except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation):
                unfit.append(str(self._parameters[int(key[1:])]))
        return Invalid(
            f"Tool {self._name} takes {', '.join(unfit)}, which a model can't write as JSON. "
            "Use a type that pydantic knows (before Python 3.12, the TypedDict of typing_extensions), "
            "or supply the value yourself with functools.partial."
        )

    def contexts(self, data: Any, run_id: str = "") -> dict[str, Context[Any]]:
        """The arguments that the model doesn't give. An error never quotes the data."""
        found: dict[str, Context[Any]] = {}
        for name, adapter in self._contexts.items():
            try:
                found[name] = Context(adapter.validate_json(orjson.dumps(data or {}), by_name=True), run_id)
            except pydantic.ValidationError as error:
                raise refuse(describe(error), f"The context doesn't fit tool {self._name}") from None
        return found

    def bound(self, arguments: pydantic.BaseModel, run_id: str, data: Any) -> Callable[[], Any]:
        contexts = self.contexts(data, run_id)
        named = {
            name: contexts[name] if name in contexts else getattr(arguments, field) for name, field in self._fields
        }
        return partial(self._function, *map(named.pop, self._positional), **named)


def _model(name: str, fields: dict[str, Any]) -> tuple[type[Spec], dict[str, Any]]:
    model = pydantic.create_model(name, __base__=Spec, **fields)
    return model, schema_of(model)


def _field(parameter: _Parameter, hint: Any, note: str | None) -> Any:
    """Under an alias, a parameter may share its name with anything in pydantic."""
    default, described = parameter.default, any(getattr(each, "description", None) for each in get_args(hint)[1:])
    if not isinstance(default, FieldInfo):
        default = pydantic.Field() if default is parameter.empty else pydantic.Field(default)
    said = [each for each in get_args(hint)[1:] if isinstance(each, str)] if get_origin(hint) is Annotated else []
    note = None if described or default.description else said[0] if said else note
    return Annotated[hint, pydantic.Field(alias=parameter.name, **({"description": note} if note else {}))], default  # type: ignore[call-overload]


def _context_type(hint: Any) -> Any:
    """The type of the data, if the hint is a `Context`, also an optional or annotated one."""
    if hint is Context or get_origin(hint) is Context:
        return next(iter(get_args(hint)), Any)
    inner = get_args(hint) if get_origin(hint) in (Annotated, typing.Union, UnionType) else ()
    return next((found for found in map(_context_type, inner) if found is not None), None)


def _callers_locals() -> Mapping[str, Any]:
    frame, scopes = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("remit."):
            scopes.append(frame.f_locals)
    return ChainMap(*scopes)


def _documentation(function: Any, inner: Any) -> tuple[str, dict[str, str | None]]:
    """The docstring without its list of parameters, and what that says of each."""
    layer = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    while isinstance(layer, partial) and "__doc__" not in vars(layer):
        layer = inspect.unwrap(layer.func)
    is_object = not (inspect.isroutine(layer) or inspect.isclass(layer) or isinstance(layer, partial))
    text = inspect.cleandoc((inner.__doc__ if is_object else None) or layer.__doc__ or "")
    if "\n" not in text:
        return text, {}
    import docstring_parser  # most tools have a docstring of one line

    parsed = docstring_parser.parse(text)
    if not (listed := parsed.params):
        return text, {}
    parsed.meta = [each for each in parsed.meta if each not in listed]
    return docstring_parser.compose(parsed).strip(), {each.arg_name: each.description for each in listed}
