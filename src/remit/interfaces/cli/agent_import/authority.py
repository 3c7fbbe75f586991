"""What another tool's agent may use, in Remit's terms.

A grant with no counterpart is left out. A restriction with no counterpart takes the whole tool away, or has a person
approve each use. So an import never allows more than its file did.
"""

import re
from typing import Any

from remit.domain.grants import BUILTIN_TOOLS, READ_TOOLS, TIERS, WRITE_TOOLS
from remit.domain.text import one_line
from remit.settings import Settings

_CHANGING = (*WRITE_TOOLS, "shell")
# The names in Claude Code, Gemini CLI, OpenCode and Copilot.
_THEIR_NAMES = {
    ("read_file",): "Read read view readFile read_many_files",
    ("list_files",): "Glob LS glob list list_directory listDirectory fileSearch",
    ("search_files",): "Grep grep grep_search search_file_content textSearch",
    ("list_files", "search_files"): "search codebase",
    ("write_file",): "Write write createFile",
    ("edit_file",): "Edit MultiEdit replace patch",
    ("edit_file", "write_file"): "edit editFiles",
    ("shell",): "Bash bash run_shell_command execute runCommands runInTerminal terminalCommand",
    ("fetch_url",): "WebFetch webfetch web_fetch fetch web",
}
_OURS: dict[str, tuple[str, ...]] = {name: (name,) for name in BUILTIN_TOOLS}
_OURS |= {theirs: ours for ours, names in _THEIR_NAMES.items() for theirs in names.split()}
_TOOL_SET = re.compile(r"^(?:read|search|edit|execute|web|runCommands)/")  # Copilot's; any other prefix is a server
_WHOLE_SERVER = re.compile(r"mcp__((?:(?!__).)+)(?:__\*)?|mcp_(.+)_\*|([^/]+)/\*")
_DENY_KEYS = ("disallowedtools", "excludetools", "deniedtools")
_ON, _OFF = ("true", "yes", "on", "allow"), ("false", "no", "off", "deny")


def listed(value: Any) -> list[Any]:
    """A list, or text with commas or spaces between its items."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else [value] if value else []
    separators = r",;\n" if re.search(r"[,;\n]", re.sub(r"\([^()]*\)", "", value)) else r"\s"
    items = re.findall(rf"(?:[^{separators}(]|\([^()]*\)?)+", value)
    return [item for each in items if (item := each.strip(" \t\"'“”‘’[]-"))]  # noqa: RUF001


def translated(given: dict[str, Any], settings: Settings, left_out: list[str]) -> dict[str, Any]:
    """`tools`, `mcp_servers` and `autonomy_tier`, if the file bears on them. The keys used are taken out of `given`."""
    reader = _Reader(settings, left_out)
    for key in list(given):
        if reader.take(key, given[key]):
            del given[key]
    return reader.result()


def _ours(name: str) -> tuple[str, ...]:
    return _OURS.get(_TOOL_SET.sub("", name.removesuffix("(*)").removesuffix("/*")), ())


class _Reader:
    def __init__(self, settings: Settings, left_out: list[str]) -> None:
        self._configured, self._left_out = settings.mcp_servers, left_out
        self._only: list[str] | None = None  # if the file lists all of its tools
        self._added: list[str] = []
        self._barred: set[str] = set()
        self._servers: dict[str, list[str]] = {}  # by the key that named them
        self._denied_names: list[str] = []
        self._tiers: list[str] = []
        self._guarded = False

    def take(self, key: str, value: Any) -> bool:
        kind, word = re.sub(r"[_-]", "", key).lower(), str(value).lower()
        if value is None:
            return False
        if kind in ("tools", "permission", "permissions") and isinstance(value, dict):
            self._switches(key, value)
        elif kind in ("tools", "allowedtools"):
            self._allow(key, listed(value))
        elif kind in ("permission", "permissions"):
            self._switches(key, {"*": value})
        elif kind in _DENY_KEYS:
            self._deny(key, value)
        elif kind == "mcpservers":
            self._servers[key] = [name for each in listed(value) for name in self._server(key, each)]
        elif (kind, word) in (("permissionmode", "plan"), ("sandboxmode", "read-only")) or (
            kind == "readonly" and word not in _OFF
        ):
            self._barred.update(_CHANGING)
        elif kind == "sandboxmode" and word in ("workspace-write", "danger-full-access"):
            self._added += _CHANGING
            if word != "workspace-write":
                self._skip(key, value, "so commands stay in the sandbox")
        elif key == "autonomy_tier":
            self._tiers.append(word if word in TIERS else "supervised")
            if word not in TIERS:
                self._skip(key, value, "which is no tier, so the agent is supervised")
        else:
            asks = (("permissionmode", "default"), ("permissionmode", "dontask"), ("approvalpolicy", "untrusted"))
            self._guarded |= kind == "hooks" or (kind, word) in asks
            return False
        return True

    def _skip(self, key: str, item: object, why: str = "") -> None:
        self._left_out.append(f"{key}: {one_line(str(item), 80)}{why and ', '}{why}")

    def _allow(self, key: str, items: list[Any]) -> None:
        tools: list[str] = []
        for item in items:
            if str(item).lower() in ("*", "all", "inherit"):
                tools += READ_TOOLS
                self._skip(key, item, "so it has the tools that only read")
            elif ours := _ours(str(item)):
                tools += ours
            elif whole := _WHOLE_SERVER.fullmatch(str(item)):
                self._servers.setdefault("tools", []).extend(self._server(key, whole[whole.lastindex or 0], item))
            else:
                self._skip(key, item)
        self._only = tools if self._only is None else [tool for tool in self._only if tool in tools]

    def _server(self, key: str, name: object, written: object = None) -> list[str]:
        if isinstance(name, str) and name in self._configured:
            return [name]
        # Only its name is shown: a definition may hold a token, and only the operator's config may define a server.
        shown = name.get("name") or ", ".join(map(str, name)) if isinstance(name, dict) else written or name
        self._skip(key, shown, "since MCP servers are defined in config.toml and granted by name")
        return []

    def _bar(self, name: str) -> None:
        self._denied_names.append(name)
        ours = BUILTIN_TOOLS if name == "*" else _ours(name)
        self._barred.update(ours)
        if "read_file" in ours and name != "*":
            self._barred.add("search_files")  # it shows what files hold, too

    def _deny(self, key: str, value: Any) -> None:
        for item in list(value) if isinstance(value, dict) else listed(value):
            for name in str(item).partition("(")[0].split():
                self._bar(name)
            if "(" in str(item):
                self._skip(key, item, "so the whole tool is left out")

    def _switches(self, key: str, switches: dict[str, Any]) -> None:
        """OpenCode's form, in which a tool that isn't named stays on, unless `*` is off."""
        allowed: list[str] = []
        for name, value in switches.items():
            if name in ("deny", "ask", "exclude"):  # lists of rules, as in Claude Code's settings
                self._deny(key, value)
                continue
            words = {str(each).lower() for each in (value.values() if isinstance(value, dict) else [value])}
            if words <= set(_ON) and (not isinstance(value, dict) or "*" in value):
                allowed += ("edit_file",) if (key, name) == ("tools", "edit") else _ours(name)
                if not _ours(name):
                    self._skip(key, name)
                continue
            if name != "*":
                self._bar(name)
            if not words <= set(_OFF) or (isinstance(value, dict) and "*" not in value):
                self._skip(key, name, "whose rules have no counterpart, so the tool is left out")
        if str(switches.get("*", "allow")).lower() not in _ON:
            self._barred.update(set(BUILTIN_TOOLS).difference(allowed))
            self._denied_names.append("*")
        self._added += allowed
        self._added += READ_TOOLS

    def result(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        if self._only is not None or self._added or self._barred:
            tools = [*READ_TOOLS, *self._added] if self._only is None else self._only
            own["tools"] = [tool for tool in dict.fromkeys(tools) if tool not in self._barred]
        if self._servers:
            own["mcp_servers"] = self._granted_servers()
        if self._guarded and (own.get("mcp_servers") or not set(own.get("tools", ())) <= set(READ_TOOLS)):
            self._tiers.append("supervised")
            self._left_out.append("the file's own checks on tool calls, so the agent is supervised")
        if self._tiers:
            own["autonomy_tier"] = min(self._tiers, key=list[str](TIERS).index)
        return own

    def _granted_servers(self) -> list[str]:
        granted = []
        for key, names in self._servers.items():
            for name in names:
                # Under another tool's key, a server is only connected, and `tools` says what of it may be used.
                unlisted = key not in ("tools", "mcp_servers") and self._only is not None
                denied = any(name in each or each.strip("_*") in ("", "mcp") for each in self._denied_names)
                writes = self._barred.issuperset(_CHANGING) and not self._configured[name].read_only
                if not (unlisted or denied or writes):
                    granted.append(name)
                elif not (unlisted and name in self._servers.get("tools", ())):
                    self._skip(key, name, "since the file doesn't allow all of that server's tools")
        return list(dict.fromkeys(granted))
