"""Reading agents that were written for other tools: a project folder, a harness config, or Markdown."""

import re
from pathlib import Path
from typing import Any

from remit import documents
from remit.domain.errors import Invalid
from remit.domain.grants import READ_TOOLS
from remit.domain.parsing import parse, suggest
from remit.domain.specs import AgentSpec

_PROMPT_FILES = ("CLAUDE.md", "GEMINI.md", "AGENTS.md")
_PROMPT_KEYS = ("claude_md", "gemini_md", "agents_md", "system_prompt")
_LISTS = ("tools", "skills", "mcp_servers", "subagents", "secrets")
_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
# Remit has no use for it, and other tools write it without the quotes that YAML would need.
_DESCRIPTION = re.compile(r"^description:.*(?:\n(?:[ \t].*)?$)*", re.MULTILINE)
# Claude Code's and Gemini CLI's names for the same tools.
_TOOLS = {
    "read_file": ("Read",),
    "list_files": ("Glob", "LS", "glob", "list_directory"),
    "search_files": ("Grep", "grep_search", "search_file_content"),
    "write_file": ("Write",),
    "edit_file": ("Edit", "MultiEdit", "replace"),
    "shell": ("Bash", "run_shell_command"),
    "fetch_url": ("WebFetch", "web_fetch"),
}
_OUR_NAME = {theirs: ours for ours, names in _TOOLS.items() for theirs in names}


def read(path: Path, name: str | None = None) -> tuple[AgentSpec, list[str]]:
    """The agent, with only the keys that the file gives set, and what was left out of it."""
    path = _prompt_file(path) if path.is_dir() else path
    given = documents.read_document(path) if path.suffix.lower() in (".json", ".yaml", ".yml") else _markdown(path)
    if not isinstance(given, dict):
        raise Invalid(f"{path} is not an agent. It needs keys, such as `claude_md` or `system_prompt`.")
    prompts = [given.pop(key, None) for key in _PROMPT_KEYS]
    prompt = next((each for each in prompts if each and str(each).strip()), "")
    left_out = [] if prompt else ["a prompt: the file has none"]
    own = _translated(given, path.parent, left_out)
    by_place = path.resolve().parent.name if path.name in _PROMPT_FILES else path.stem
    own |= {"name": name or own.get("name") or by_place, "system_prompt": prompt or None}  # None: keep the old one
    return parse(AgentSpec, own, str(path)), left_out


def _prompt_file(folder: Path) -> Path:
    for path in (folder / name for name in _PROMPT_FILES):
        if path.is_file() and documents.read_text(path).strip():
            return path
    raise Invalid(f"{folder} has no {', '.join(_PROMPT_FILES[:2])} or AGENTS.md with a prompt. Name a file instead.")


def _markdown(path: Path) -> Any:
    text = documents.read_text(path)
    if not (front := _FRONT_MATTER.match(text)):
        return {"system_prompt": text.strip()}
    keys = documents.parse_yaml(_DESCRIPTION.sub(lambda found: "\n" * found[0].count("\n"), front[1]), path) or {}
    body = text[front.end() :].strip()
    return {"system_prompt": body, **keys} if isinstance(keys, dict) else {"system_prompt": text.strip()}


def _translated(given: dict[str, Any], folder: Path, left_out: list[str]) -> dict[str, Any]:
    """Whatever has no exact counterpart is left out, so an import never grants more than its file did."""
    barred = {
        _OUR_NAME.get(tool, tool)
        for tool in (str(each).partition("(")[0] for each in _listed(given, "disallowedTools"))
    }
    own: dict[str, Any] = {}
    for key, value in given.items():
        if key in _LISTS and value is not None:
            pairs = [(each, _item(key, each, folder)) for each in _listed(given, key)]
            own[key] = list(dict.fromkeys(ours for _, ours in pairs if ours and ours not in barred))
            left_out += [f"{key}: {str(each)[:60]}" for each, ours in pairs if not ours]
        elif key == "model" and value and ":" not in str(value):
            left_out.append(f"model: {value}, which is not provider:name")
        elif key in AgentSpec.model_fields:
            own[key] = value
        elif key not in ("description", "disallowedTools"):
            left_out.append(f"{key}.{suggest(key, AgentSpec.model_fields)}".removesuffix("."))
    if barred:
        own.setdefault("tools", [tool for tool in READ_TOOLS if tool not in barred])
    return own


def _listed(given: dict[str, Any], key: str) -> list[Any]:
    value = given.get(key) or []
    if isinstance(value, str):
        return [each.strip() for each in re.findall(r"(?:[^,(]|\([^()]*\)?)+", value) if each.strip()]
    return value if isinstance(value, list) else [value]


def _item(key: str, item: object, folder: Path) -> str | None:
    if not isinstance(item, str):
        return None  # such as a whole MCP server, which only the operator's config may define
    if key == "skills":
        return str(folder / item) if (folder / item / "SKILL.md").is_file() else None
    if key == "tools" and item not in _OUR_NAME and not re.fullmatch(r"(?!mcp__)[a-z][\w-]*", item):
        return None
    return _OUR_NAME.get(item, item) if key == "tools" else item
