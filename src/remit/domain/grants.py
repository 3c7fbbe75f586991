"""Authority: what an agent may use, and the hash that names its configuration."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import orjson

Tier = Literal["supervised", "assisted", "autonomous"]
Harness = Literal["builtin", "command", "claude-code", "codex", "external"]
CODING_CLIS: tuple[Harness, ...] = ("claude-code", "codex")  # each takes hundreds of megabytes
TIERS: tuple[Tier, ...] = ("supervised", "assisted", "autonomous")

READ_TOOLS = ("read_file", "list_files", "search_files", "calculate")
WRITE_TOOLS = ("write_file", "edit_file", "move_file", "delete_file")
GOAL_TOOLS = (*READ_TOOLS, *WRITE_TOOLS)
FILE_TOOLS = frozenset(
    {"read_file", "list_files", "search_files", *WRITE_TOOLS, "shell"}
)  # those that reach the folder
SPAWN_TOOLS = ("propose_agent", "create_subtasks")
# These need no grant: an agent on a task has them, listed or not, and `run_check` if a command will judge it.
TASK_TOOLS = ("run_check", "fail_task", "request_resource", "send_message")
# `network` is no tool of its own: it lets an agent's commands out of the sandbox's network.
BUILTIN_TOOLS = (*GOAL_TOOLS, "shell", "network", "fetch_url", *SPAWN_TOOLS, *TASK_TOOLS)

_SETS = ("tools", "mcp_servers", "models", "harnesses", "secrets", "skills")


def lower_tier(first: Tier, second: Tier) -> Tier:
    return min(first, second, key=TIERS.index)


@dataclass(frozen=True)
class Grant:
    """Everything that an agent may use or hand on, apart from money and depth."""

    tools: frozenset[str] = frozenset()
    mcp_servers: frozenset[str] = frozenset()
    models: frozenset[str] = frozenset()
    harnesses: frozenset[str] = frozenset()
    secrets: frozenset[str] = frozenset()
    skills: frozenset[str] = frozenset()
    tier: Tier = "supervised"

    @classmethod
    def load(cls, stored: Mapping[str, Any]) -> "Grant":
        return cls(**{name: frozenset(stored.get(name, ())) for name in _SETS}, tier=stored["tier"])

    def dump(self) -> dict[str, Any]:
        return {**{name: sorted(getattr(self, name)) for name in _SETS}, "tier": self.tier}

    def __and__(self, other: "Grant") -> "Grant":
        shared = {name: getattr(self, name) & getattr(other, name) for name in _SETS}
        return Grant(**shared, tier=lower_tier(self.tier, other.tier))

    def __or__(self, other: "Grant") -> "Grant":
        joined = {name: getattr(self, name) | getattr(other, name) for name in _SETS}
        return Grant(**joined, tier=max(self.tier, other.tier, key=TIERS.index))

    @property
    def runs_commands(self) -> bool:
        return "shell" in self.tools or bool(self.harnesses - {"external"})

    @property
    def can_write(self) -> bool:
        """Whether it can change files in a way that Remit can confine to a copy, or take snapshots around."""
        return self.runs_commands or not self.tools.isdisjoint(WRITE_TOOLS)

    @property
    def acts_outside(self) -> bool:
        """Whether it has external agents, MCP servers or Python tools, whose effects Remit can't see."""
        return "external" in self.harnesses or bool(self.mcp_servers or self.tools.difference(BUILTIN_TOOLS))

    def at_most(self, tier: Tier) -> "Grant":
        return replace(self, tier=lower_tier(self.tier, tier))

    def beyond(self, parent: "Grant") -> list[str]:
        """Each way in which this grant exceeds `parent`, worded so that a model can correct it."""
        found = [
            f"{name.replace('_', ' ')} {_names(extra)} not granted (granted: {_names(getattr(parent, name))})"
            for name in _SETS
            if (extra := getattr(self, name) - getattr(parent, name))
        ]
        if lower_tier(self.tier, parent.tier) != self.tier:
            found.append(f"tier {self.tier} not granted (at most {parent.tier})")
        return found


def _names(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)) or "none"


def needs_approval(tier: Tier, *, read_only: bool, marked: bool) -> bool:
    """Whether a call that is in scope must be shown to a person first."""
    if tier == "autonomous":
        return False
    return marked or (tier == "supervised" and not read_only)


def config_hash(
    *,
    model: str,
    system_prompt: str,
    tools: Iterable[str],
    skills: Iterable[str],
    mcp_servers: Iterable[str],
    subagents: Iterable[str],
    harness: str,
    command: Iterable[str],
) -> str:
    lists = {"tools": tools, "skills": skills, "mcp_servers": mcp_servers, "subagents": subagents}
    config: dict[str, object] = {name: sorted(set(items)) for name, items in lists.items()}
    # The order of a command's words is its meaning, so it alone isn't sorted.
    config |= {"model": model, "system_prompt": system_prompt, "harness": harness, "command": list(command)}
    return hashlib.sha256(orjson.dumps(config, option=orjson.OPT_SORT_KEYS)).hexdigest()
