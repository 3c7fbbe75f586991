"""Tools that are defined in Python."""

import inspect
import re
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import pydantic
import pydantic_core

from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Tool, described, on_thread

P = ParamSpec("P")
R = TypeVar("R")
_RESERVED = {*BUILTIN_TOOLS, "propose_plan", "verify_task", "read_output", "read_skill", "wait", "final_answer"}


class PythonTool(Generic[P, R]):
    """A function that agents can call. Calling it yourself still works."""

    def __init__(self, function: Callable[P, R], /, **flags: bool) -> None:
        update_wrapper(self, function)
        self._function = function
        name = function.__name__
        if name in _RESERVED or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise Invalid(f"A tool can't be named {name}: it is one of Remit's own, or not plain ASCII. Rename it.")
        hints, fields = get_type_hints(function, include_extras=True), {}
        for index, each in enumerate(inspect.signature(function).parameters.values()):
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise Invalid(f"Tool {name} takes {each}, which a model can't pass. Use named parameters.")
            default = ... if each.default is each.empty else each.default
            # Under an alias, a parameter may share its name with anything in pydantic.
            fields[f"p{index}"] = (hints.get(each.name, Any), pydantic.Field(default, alias=each.name))
        self._names = list(inspect.signature(function).parameters)
        model = pydantic.create_model(name, __base__=Spec, **fields)  # type: ignore[call-overload]
        self.tool: Tool = described(function, model, run=self._run, **flags)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    async def _run(self, context: RunContext, arguments: pydantic.BaseModel) -> str:
        function: Callable[..., Any] = self._function
        call = partial(function, **{name: getattr(arguments, f"p{i}") for i, name in enumerate(self._names)})
        try:
            result: Any = call() if inspect.iscoroutinefunction(self._function) else await on_thread(context, call)
            result = await result if inspect.isawaitable(result) else result
        except SystemExit as error:  # it would end the worker, with every other run
            raise Invalid(f"The tool exited with {error.code}.") from None
        return result if isinstance(result, str) else pydantic_core.to_json(result, serialize_unknown=True).decode()


@overload
def tool(function: Callable[P, R], /) -> PythonTool[P, R]: ...
@overload
def tool(
    *, idempotent: bool = False, requires_approval: bool = False, read_only: bool = False
) -> Callable[[Callable[P, R]], PythonTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    idempotent: bool = False,
    requires_approval: bool = False,
    read_only: bool = False,
) -> Any:
    """Make a plain or async function a tool. Its signature and docstring are what the model sees.

    An `idempotent` tool runs again after a crash. Any other runs at most once per call, and the model is told if
    its outcome is unknown. `requires_approval` asks a person first, unless the agent is autonomous.
    A `read_only` tool is idempotent, and runs without asking even for a supervised agent.
    """
    flags = {"idempotent": idempotent or read_only, "requires_approval": requires_approval, "read_only": read_only}
    return PythonTool(function, **flags) if function else partial(PythonTool, **flags)
