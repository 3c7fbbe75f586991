"""Agents that are defined in Python."""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Generic

from remit import inputs
from remit.domain import output_schemas
from remit.domain.errors import Invalid
from remit.domain.grants import Harness, Tier
from remit.domain.parsing import parse
from remit.domain.python_tools import Definition, Needs, PythonTools
from remit.runtime.tools import python
from remit.runtime.tools.output_types import OutputType
from remit.runtime.tools.python import PythonTool
from remit.services.core.views import OutputT

_MAX_APP_BYTES = 32_000_000


@dataclass
class Agent(Generic[OutputT]):
    """An agent's definition. `tools` takes functions, and the names of built-in tools.

    `output` is the type of its runs' `output`, such as a pydantic model, or else a JSON Schema.
    `fallback_models` stand in, in order, while its model's provider is in trouble.
    """

    name: str
    model: str | None = None
    _: KW_ONLY
    system_prompt: str = ""
    tools: Sequence[Callable[..., Any] | str] = ()
    fallback_models: Sequence[str] = ()
    output: type[OutputT] | UnionType | Mapping[str, Any] | None = None
    autonomy_tier: Tier | None = None
    max_steps: int | None = None
    secrets: Sequence[str] = ()
    skills: Sequence[str] = ()
    mcp_servers: Sequence[str] = ()
    subagents: Sequence[str] = ()
    harness: Harness = "builtin"
    command: Sequence[str] = ()

    def __post_init__(self) -> None:
        self._output: OutputType | None = None
        self.needs()

    def _output_type(self) -> OutputType | None:
        """`output` may have been assigned since the agent was made."""
        if self.output is not (self._output and self._output.given):
            self._output = None if self.output is None else OutputType(self.output)
        return self._output

    def _functions(self) -> list[PythonTool[..., Any]]:
        """`tools` may have been added to since the agent was made."""
        if isinstance(self.tools, str) or callable(self.tools):
            raise Invalid(f"Agent {self.name}: tools is a list, as in tools=[lookup].")
        self.tools = [each if isinstance(each, str) else python.as_tool(each) for each in self.tools]
        found: dict[str, PythonTool[..., Any]] = {}
        for each in self.tools:
            if isinstance(each, PythonTool) and found.setdefault(each.tool.name, each) is not each:
                raise Invalid(f"Agent {self.name} has two tools named {each.name}. Give one another name.")
        return list(found.values())

    def needs(self) -> Needs:
        needs, output = {each.name: each.need(self.name) for each in self._functions()}, self._output_type()
        if output and output_schemas.TOOL in needs:
            raise Invalid(
                f"Agent {self.name} has typed output, so no tool can be named {output_schemas.TOOL}. Rename it."
            )
        return needs | (output.needs(self.name) if output else {})

    def check_context(self, data: dict[str, Any] | None) -> None:
        """So that a context which its tools can't read is refused before anything is spent."""
        for each in self._functions():
            each.signature.contexts(data)

    def spec(self, needs: Needs | None = None) -> Definition:
        """`needs` saves working them out again."""
        needs = self.needs() if needs is None else needs
        names = [each.name if isinstance(each, PythonTool) else each for each in self.tools]
        given = {name: value for name, value in vars(self).items() if name not in ("output", "_output")}
        given |= {"tools": names, "output_schema": self._output and self._output.schema}
        spec = parse(Definition, given, f"Agent {self.name}")
        spec.python_tools = needs
        return spec


def tools_of(agents: Iterable[Agent], loose: Iterable[PythonTool[..., Any]] = ()) -> PythonTools:
    own: dict[str, Needs] = {}
    for agent in agents:
        if own.setdefault(agent.name, needs := agent.needs()) != needs:
            raise Invalid(f"Two agents are named {agent.name}, and have different tools. Give only one, or rename it.")
    return PythonTools(own, {each.name: each.need("") for each in loose})


def load_app(name: str) -> tuple[list[Agent], PythonTools]:
    """The agents and tools at the top level of a module, named as `package.module` or `path/to/file.py`."""
    path = Path(name)
    folder, module_name = (path.parent, path.stem) if path.suffix == ".py" else (Path(), name)
    if (source := folder / f"{module_name.replace('.', '/')}.py").is_file():  # Python would read it whole
        inputs.require_within(source.stat().st_size, _MAX_APP_BYTES, source, "Check that it is the right file.")
    sys.path.insert(0, str(folder.absolute()))
    try:
        values = vars(importlib.import_module(module_name)).values()
    except Exception as error:
        raise Invalid(f"--app {name} can't be imported ({type(error).__name__}: {error}). Check it.") from None
    agents = [value for value in values if isinstance(value, Agent)]
    loose = [value for value in values if isinstance(value, PythonTool)]
    if not (agents or loose):
        raise Invalid(f"--app {name} defines no Agent and no tool at its top level.")
    return agents, tools_of(agents, loose)
