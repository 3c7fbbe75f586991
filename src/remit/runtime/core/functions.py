"""The Python tools that one process has. A run gets its own by their identity, never by a bare name."""

import weakref
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from remit.domain import python_tools
from remit.domain.python_tools import NO_PYTHON_TOOLS, Need, PythonTools

if TYPE_CHECKING:
    from remit.runtime.core.tool import Tool

# Every function that exists, for as long as something else keeps it.
_existing: "weakref.WeakValueDictionary[str, Tool]" = weakref.WeakValueDictionary()


def register(instance: str, tool: "Tool") -> None:
    _existing[instance] = tool


class Functions:
    """Those that were handed to one `Remit` object or command. `app` may also stand in for other processes' own."""

    def __init__(self, app: PythonTools = NO_PYTHON_TOOLS) -> None:
        self.app = app
        self._given: weakref.WeakValueDictionary[str, Tool] = weakref.WeakValueDictionary()
        self._of_app = self.add(app)

    def add(self, offered: PythonTools) -> "list[Tool]":
        """They stay only for as long as something else keeps them, such as the list that this returns."""
        needs = (need for needs in (offered.loose, *offered.agents.values()) for need in needs.values())
        tools = {need["instance"]: _existing[need["instance"]] for need in needs}
        self._given.update(tools)
        return list(tools.values())

    def __contains__(self, instance: object) -> bool:
        return instance in self._given

    def named(self, instances: Iterable[str]) -> "list[Tool]":
        return [tool for instance in instances if (tool := self._given.get(instance))]

    def for_run(self, needs: str) -> "dict[str, Tool] | None":
        """A run's Python tools, or None if any is missing."""
        found = {}
        for name, need in python_tools.load(needs).items():
            if tool := self._find(name, need):
                found[name] = tool
            elif not need.get("optional"):
                return None
        return found

    def _find(self, name: str, need: Need) -> "Tool | None":
        if need.get("instance") not in self:
            need = self.app.bind(name, need)
        tool = self._given.get(need.get("instance", ""))
        if tool is None or (tool.requires_approval, tool.read_only) == (need["requires_approval"], need["read_only"]):
            return tool
        return replace(tool, requires_approval=need["requires_approval"], read_only=need["read_only"])
