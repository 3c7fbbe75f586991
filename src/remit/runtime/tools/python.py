"""Tools that are defined in Python."""

import inspect
import re
import secrets
from collections.abc import Callable
from functools import cached_property, lru_cache, partial, update_wrapper
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import pydantic

from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS
from remit.domain.parsing import parse
from remit.domain.python_tools import Need
from remit.runtime.core import functions
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, Tool, on_thread
from remit.runtime.tools import captured, results
from remit.runtime.tools.signatures import Signature, innermost

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
# An agent's own function takes the place of these built-in tools, whose names are the likeliest to be wanted.
_REPLACEABLE = ("move_file", "delete_file", "run_check")
_OF_ROLES = ("propose_plan", "verify_task", "read_output", "read_skill", "wait", "final_answer")
_RESERVED = {*BUILTIN_TOOLS, *_OF_ROLES}.difference(_REPLACEABLE)


class PythonTool(Generic[P, R]):
    """A function that agents can call. Calling it yourself still works."""

    def __init__(
        self, function: Callable[P, R], /, name: str | None = None, description: str | None = None, **flags: bool
    ) -> None:
        if not (callable(function) or isinstance(function, classmethod)):
            raise Invalid(f"A tool is a function or a built-in tool's name, and not of type {type(function).__name__}.")
        update_wrapper(self, function, updated=())
        self._function, self._description, self._flags = function, description, flags
        self.name = name or name_of(function)
        if self.name in _RESERVED or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise Invalid(
                f"A tool can't be named {self.name}: it is one of Remit's own, or not plain ASCII. "
                'Rename it, or give it a name with tool(function, name="...").'
            )
        if not self.is_unbound:
            _ = self.tool  # so that what can't work is refused here

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(self: "PythonTool[Concatenate[Any, Q], R]", instance: object, owner: type) -> "PythonTool[Q, R]": ...
    def __get__(self, instance: object, owner: type) -> Any:
        """On a method, each object has a tool of its own."""
        function: Any = self._function
        if isinstance(function, classmethod) or (instance is not None and self.is_unbound):
            return self.of(function.__get__(instance, owner))
        return self

    def of(self, function: Callable[..., Any]) -> "PythonTool[..., Any]":
        """The same tool, with another function."""
        return PythonTool(function, self.name, self._description, **self._flags)

    @property
    def is_unbound(self) -> bool:
        """Whether it is a method as its class has it."""
        function: Any = self._function
        if not inspect.isfunction(function) or function.__qualname__.split(".")[-2:-1] in ([], ["<locals>"]):
            return isinstance(function, classmethod)
        return next(iter(inspect.signature(function).parameters), None) in ("self", "cls")

    @cached_property
    def signature(self) -> Signature:
        if self.is_unbound:
            raise Invalid(f"Tool {self.name} is a method with no object. Give it as in tools=[shop.{self.name}].")
        return Signature(self.name, self._function)

    @cached_property
    def tool(self) -> Tool:
        signature = self.signature
        description = self._description or signature.description
        check = partial(parse, signature.model)
        return Tool(self.name, description, lambda: signature.schema, check, self._run, **self._flags)  # type: ignore[arg-type]

    def need(self, agent: str) -> Need:
        """What a run stores about it. What it captured is read each time, since a variable can be assigned again."""
        return {"agent": agent, **self._identity, "captured": captured.digests(self._function)}

    @cached_property
    def _identity(self) -> Need:
        instance, inner = secrets.token_hex(8), innermost(self._function)
        functions.register(instance, self.tool)
        # By its file, since a script is `__main__` when it is run, and has its own name under `--app`.
        module = Path(inner.__code__.co_filename).stem if hasattr(inner, "__code__") else inner.__module__
        return {
            "origin": f"{module}.{getattr(inner, '__qualname__', self.name)}",
            "instance": instance,
            "read_only": self.tool.read_only,
            "requires_approval": self.tool.requires_approval,
        }

    async def _run(self, context: RunContext, arguments: pydantic.BaseModel) -> str | Output:
        call = self.signature.bound(arguments, context.run.id, context.app_data)
        try:
            result: Any = call() if self.signature.is_async else await on_thread(context, call)
            return await results.as_output(context, await result if inspect.isawaitable(result) else result)
        except SystemExit as error:  # it would end the worker, with every other run
            raise Invalid(f"The tool exited with {error.code}.") from None


def name_of(function: Any) -> str:
    while isinstance(function, partial) and not hasattr(function, "__name__"):
        function = function.func
    name: str = function.name if isinstance(function, PythonTool) else getattr(function, "__name__", "")
    return name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(function).__name__).lower()


def as_tool(function: Callable[..., Any]) -> PythonTool[..., Any]:
    """A partial of a tool, or a decorator around one, keeps that tool's flags."""
    if isinstance(function, PythonTool):
        return function
    inner = _tool_inside(function)
    if inner:
        return inner.of(function)
    is_top_level = inspect.isfunction(function) and not function.__closure__ and "<" not in function.__qualname__
    return _top_level(function) if is_top_level else PythonTool(function)


@lru_cache(1024)
def _top_level(function: Callable[..., Any]) -> PythonTool[..., Any]:
    """An agent that is defined for each request needn't have the same function described again."""
    return PythonTool(function)


def _tool_inside(function: Any) -> PythonTool[..., Any] | None:
    while function is not None and not isinstance(function, PythonTool):
        layer = "func" if isinstance(function, partial) else "__func__" if inspect.ismethod(function) else "__wrapped__"
        function = getattr(function, layer, None)
    return function


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    requires_approval: bool = False,
    read_only: bool = False,
) -> PythonTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    requires_approval: bool = False,
    read_only: bool = False,
) -> Callable[[Callable[P, R]], PythonTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    idempotent: bool = False,
    requires_approval: bool = False,
    read_only: bool = False,
) -> Any:
    """Make a function, or anything else that can be called, a tool. The model sees its signature and docstring.

    An `idempotent` tool runs again after a crash. Any other runs at most once per call, and the model is told if
    its outcome is unknown. `requires_approval` asks a person first, unless the agent is autonomous.
    A `read_only` tool is idempotent, and runs without asking even for a supervised agent.
    """
    flags = {"idempotent": idempotent or read_only, "requires_approval": requires_approval, "read_only": read_only}

    def make(function: Callable[..., Any]) -> PythonTool[..., Any]:
        inner = _tool_inside(function)
        kept = {flag: True for flag, value in inner._flags.items() if value} if inner else {}
        return PythonTool(function, name, description, **flags | kept)

    return make if function is None else make(function)
