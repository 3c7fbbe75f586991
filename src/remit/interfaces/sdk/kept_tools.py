"""How long a `Remit` object keeps the Python tools of the work that it started."""

import threading
import weakref
from collections.abc import Collection, Sequence

from remit.domain.python_tools import Needs, PythonTools, is_for_anyone
from remit.interfaces.python_agents import Agent, tools_of
from remit.runtime.core.functions import Functions
from remit.runtime.core.tool import Tool

Ref = str | int  # a run's id or a goal's
_REMEMBERED_AGENTS = 1000
_FIRST_SWEEP = 100


class KeptTools:
    """They stay while their work is unfinished, and then for as long as the caller has its result or the agent.

    Blocking calls on any number of threads share one.
    """

    def __init__(self) -> None:
        self.functions = Functions()
        self._unfinished: dict[Ref, list[Tool]] = {}
        self._plain: dict[str, tuple[Needs, list[Tool]]] = {}  # by agent, oldest first
        self._sweep_at = _FIRST_SWEEP
        self._lock = threading.Lock()

    def take(self, agents: Sequence[Agent]) -> tuple[PythonTools, list[Tool]]:
        """What the agents offer, and their tools, which the caller holds while it works."""
        offered = tools_of(agents)
        with self._lock:
            tools = self.functions.add(offered)
            for name, needs in offered.agents.items():
                self._plain.pop(name, None)
                if needs and is_for_anyone(needs):
                    self._plain[name] = needs, self.functions.named(need["instance"] for need in needs.values())
            while len(self._plain) > _REMEMBERED_AGENTS:
                del self._plain[next(iter(self._plain))]
        return offered, tools

    def with_remembered(self, offered: PythonTools) -> PythonTools:
        """For work that names a stored agent. A closure is never remembered, since it was made for someone."""
        with self._lock:
            return PythonTools(offered.agents, earlier={name: needs for name, (needs, _) in self._plain.items()})

    def of(self, ref: Ref) -> list[Tool]:
        return self._unfinished.get(ref, [])

    def keep(self, ref: Ref, tools: list[Tool]) -> None:
        if tools:
            self._unfinished[ref] = tools

    def let_go(self, ref: Ref, result: object = None) -> None:
        """The `result` then holds them, so that a follow-up or a fork of it finds them."""
        if (tools := self._unfinished.pop(ref, None)) and result is not None:
            weakref.finalize(result, len, tools).atexit = False

    def to_sweep(self) -> list[Ref]:
        """The work to ask about, each time that it has doubled. Some of it may have ended in another process."""
        with self._lock:
            if len(self._unfinished) < self._sweep_at:
                return []
            self._sweep_at = 2 * len(self._unfinished)
            return list(self._unfinished)

    def sweep(self, ended: Collection[Ref]) -> None:
        for ref in ended:
            self.let_go(ref)
        self._sweep_at = max(_FIRST_SWEEP, 2 * len(self._unfinished))
