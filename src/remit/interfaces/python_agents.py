"""Agents that are defined in Python."""

import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any

from remit.domain.errors import Invalid
from remit.domain.grants import Harness, Tier
from remit.domain.parsing import parse
from remit.domain.specs import AgentSpec
from remit.runtime.core.tool import Tool
from remit.runtime.tools import python
from remit.runtime.tools.python import PythonTool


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
        self.tools = [each if isinstance(each, str | PythonTool) else python.tool(each) for each in self.tools]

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
