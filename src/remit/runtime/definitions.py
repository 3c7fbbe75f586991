"""Agents and tools that are defined in Python."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial, update_wrapper
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, get_type_hints, overload

import pydantic
import pydantic_core

from remit.domain.errors import Invalid
from remit.domain.grants import BUILTIN_TOOLS, Harness, Tier
from remit.domain.parsing import parse
from remit.domain.specs import AgentSpec, Spec
from remit.runtime.context import RunContext
from remit.runtime.tools.base import Tool, described, on_thread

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


@dataclass
class Agent:
    """An agent's definition. `tools` takes functions, and the names of built-in tools."""

    name: str
    model: str | None = None
    _: KW_ONLY
    system_prompt: str = ""
    tools: Sequence[Callable[..., Any] | str] = ()
    autonomy_tier: Tier | None = None
    max_steps: int | None = None
    secrets: Sequence[str] = ()
    skills: Sequence[str] = ()
    mcp_servers: Sequence[str] = ()
    subagents: Sequence[str] = ()
    harness: Harness = "builtin"
    command: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.tools = [each if isinstance(each, str | PythonTool) else tool(each) for each in self.tools]

    def spec(self) -> AgentSpec:
        names = [each.tool.name if isinstance(each, PythonTool) else each for each in self.tools]
        return parse(AgentSpec, {**vars(self), "tools": names}, f"Agent {self.name}")


def tools_of(agents: Iterable[Agent]) -> dict[str, Tool]:
    return {each.tool.name: each.tool for agent in agents for each in agent.tools if isinstance(each, PythonTool)}


def load_app(name: str) -> tuple[list[Agent], dict[str, Tool]]:
    """The agents and tools at the top level of a module, named as `package.module` or `path/to/file.py`."""
    path = Path(name)
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    sys.path.insert(0, str(folder.absolute()))
    try:
        values = vars(importlib.import_module(module_name)).values()
    except Exception as error:
        raise Invalid(f"--app {name} can't be imported ({type(error).__name__}: {error}). Check it.") from None
    agents = [value for value in values if isinstance(value, Agent)]
    loose = {value.tool.name: value.tool for value in values if isinstance(value, PythonTool)}
    if not (agents or loose):
        raise Invalid(f"--app {name} defines no Agent and no tool at its top level.")
    return agents, loose | tools_of(agents)
