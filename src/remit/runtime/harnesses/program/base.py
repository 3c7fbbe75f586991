"""What differs between programs: how each is started, and how its output is read. The plain `command` is here."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from remit.domain import allow_rules
from remit.domain.errors import Invalid
from remit.domain.grants import needs_approval
from remit.providers import catalog
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Tool
from remit.runtime.harnesses.brief import Brief, brief_for
from remit.runtime.harnesses.program import homes
from remit.runtime.sandbox.processes import Capture, Lines

TOKEN_VARIABLE, SERVER = "REMIT_RUN_TOKEN", "remit"
_MAX_RESULT_BYTES = 1_000_000
_MAX_EVENT_BYTES = 4_000_000


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]


class Program(ABC):
    resumable = False

    def __init__(self, context: RunContext, home: Path, tools: Mapping[str, Tool]) -> None:
        self.context, self.home = context, home
        self.argv: list[str] = context.run.config["command"]
        self.served = dict(tools)  # over MCP
        self.brief = Brief()
        self.writes = True  # whether the process itself may change the working folder
        self.concluded = False  # it has said its last word, and only has to exit
        self.error: str | None = None

    async def prepare(self) -> None:  # noqa: B027 (a plain program needs nothing)
        """Before each start."""

    @abstractmethod
    def launch(self, origin: str) -> Launch: ...

    @abstractmethod
    def feed(self, data: bytes) -> None:
        """Take some of its standard output."""

    @abstractmethod
    def result(self) -> str:
        """Once its output has ended. Masked."""

    def opening(self) -> str:
        """The start of its standard input."""
        return self.brief.prompt(self.context.run.prompt)

    def asks(self, tool: Tool) -> bool:
        return needs_approval(self.context.grant.tier, read_only=tool.read_only, marked=tool.requires_approval)

    def system_prompt(self) -> str:
        return self.brief.system(self.context.run.system_prompt)

    def system_prompt_file(self) -> str:
        return homes.put(self.home / "system-prompt.md", self.system_prompt())


class Plain(Program):
    """Any program. Its standard output is the result."""

    def __init__(self, context: RunContext, home: Path, tools: Mapping[str, Tool]) -> None:
        super().__init__(context, home, tools)
        self.served = {name: tool for name, tool in tools.items() if not self._waits(tool)}
        self._output = Capture(_MAX_RESULT_BYTES)

    def _waits(self, tool: Tool) -> bool:
        """A waiting run has no process, and this one couldn't be started again."""
        if tool.operation:
            return tool.name not in ("send_message", "fail_task")
        needs_person = tool.warning is not None and tool.warning(self.context) is not None
        allowed = self.context.run.auto_approve or tool.name in allow_rules.tools_of(self.context.run.allow_json)
        return needs_person or (self.asks(tool) and not allowed)

    def launch(self, origin: str) -> Launch:
        return Launch(self.argv, {"REMIT_SYSTEM_PROMPT_FILE": self.system_prompt_file()})

    def feed(self, data: bytes) -> None:
        self._output.feed(data)

    def result(self) -> str:
        return self._output.text(self.context.masker).strip()


class Preset(Program):
    """A coding CLI, which prints a JSON event on each line and keeps its session in its home."""

    resumable = True
    executable: str
    provider: str  # whose API it speaks
    equivalents: Collection[str]  # Remit's tools that it has one of its own for

    def __init__(self, context: RunContext, home: Path, tools: Mapping[str, Tool]) -> None:
        super().__init__(context, home, tools)
        self.argv = self.argv or [self.executable]
        self.model = self._model()
        self.sandboxed = sandbox.problem(context.settings) is None
        # Its own tools can't ask, and only the sandbox confines them. Where either matters, it gets Remit's.
        free = (name for name, tool in tools.items() if tool.is_granted(context.grant) and not self.asks(tool))
        self.own = self.usable({name for name in free if self.sandboxed and name in self.equivalents})
        self.served = {name: tool for name, tool in tools.items() if name not in self.own}
        self.writes = any(not tools[name].read_only for name in self.own)
        self.answer = ""
        self._lines = Lines(self._read, _MAX_EVENT_BYTES)

    async def prepare(self) -> None:
        """It doesn't trust the folder, and so wouldn't read the project's instructions by itself."""
        model = catalog.resolve(self.context.run.model, self.context.settings)
        self.brief = await brief_for(self.context, model.context_window)

    def usable(self, names: set[str]) -> set[str]:
        """Of those that it may have its own tools for, the ones that it can have without getting more."""
        return names

    @abstractmethod
    def has_session(self) -> bool: ...

    def opening(self) -> str:
        return "" if self.has_session() else super().opening()

    @abstractmethod
    def take(self, event: dict[str, Any]) -> None: ...

    def feed(self, data: bytes) -> None:
        self._lines.feed(data)

    def result(self) -> str:
        self._lines.end()
        return self.context.masker.text(self.answer).strip() if self.concluded else ""

    def private_home(self) -> dict[str, str]:
        """Outside a sandbox it would find the user's own login and settings."""
        return {} if self.sandboxed else {"HOME": str(self.home)}

    def _read(self, line: bytes) -> None:
        try:
            self.take(orjson.loads(line))
        except (ValueError, TypeError, LookupError, AttributeError):
            return  # a warning, or an event of another shape

    def _model(self) -> str:
        run = self.context.run
        model = catalog.resolve(run.model, self.context.settings) if run.model else None
        if model is None or model.provider.dialect != catalog.BUILT_IN[self.provider].dialect:
            raise Invalid(
                f"The {run.harness} harness can't use {run.model or 'an unnamed model'}. "
                f"Give the agent model: {self.provider}:NAME."
            )
        model.require_key()
        return model.name
