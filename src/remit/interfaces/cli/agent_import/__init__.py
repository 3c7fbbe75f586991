"""Reading agents that were written for other tools: a project folder, a config, or Markdown."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from remit import documents, front_matter
from remit.domain.errors import Invalid
from remit.domain.parsing import parse, slip_in, suggest
from remit.domain.specs import AgentSpec
from remit.domain.text import one_line
from remit.interfaces.cli.agent_import import authority
from remit.interfaces.cli.agent_import.includes import Includes, project_of
from remit.providers import catalog
from remit.settings import Settings

_PROMPT_FILES = (
    "CLAUDE.md",
    "GEMINI.md",
    "AGENTS.md",
    ".claude/CLAUDE.md",
    ".github/copilot-instructions.md",
    ".cursorrules",
)
_PROMPT_KEYS = ("claude_md", "gemini_md", "agents_md", "system_prompt", "developer_instructions", "prompt")
_STEP_KEYS = ("maxTurns", "max_turns", "maxSteps", "steps")
_NO_SLIPS = ("mode", "agent", "agents", "model_provider", "model_verbosity")  # other tools' keys that resemble ours
_KIND = re.compile(r"\.(agent|chatmode|instructions|prompt)$")


class Imported(NamedTuple):
    spec: AgentSpec  # with only the keys that the file gives set
    left_out: list[str]
    included: list[Path]  # the other files that its prompt now holds


def read(path: Path, settings: Settings, name: str | None = None) -> Imported:
    path = _prompt_file(path) if path.is_dir() else path
    left_out: list[str] = []
    includes = Includes(path, settings, left_out)
    given, body = _keys_and_body(path, name)
    prompts = [body, *(given.pop(key, None) for key in _PROMPT_KEYS)]
    prompt, *unused = [each for each in prompts if isinstance(each, str) and each.strip()] or [""]
    left_out += [f"a second prompt: {one_line(each, 60)}" for each in unused if body]
    if not (prompt := includes.expanded(prompt)):
        left_out.append("a prompt: the file has none")
    own = authority.translated(given, settings, left_out)
    own = _translated(given, path, settings, left_out) | own
    own |= {"name": name or own.get("name") or _name_by_place(path), "system_prompt": prompt or None}  # None keeps it
    return Imported(parse(AgentSpec, own, str(path)), list(dict.fromkeys(left_out)), includes.files)


def _prompt_file(folder: Path) -> Path:
    for path in (folder / name for name in _PROMPT_FILES):
        if path.is_file() and documents.read_text(path).strip():
            return path
    raise Invalid(f"{folder} has no {', '.join(_PROMPT_FILES[:2])} or AGENTS.md with a prompt. Name a file instead.")


def _name_by_place(path: Path) -> str:
    path = path.parent.resolve() / path.name
    name = _KIND.sub("", path.stem)
    if path.name == "SKILL.md" or any(path.match(each) for each in _PROMPT_FILES):
        name = (path.parent.parent if path.parent.name in (".claude", ".github") else path.parent).name
    return re.sub(r"[^\w .-]+", "-", name).strip(" .-")[:64] or "imported"


def _keys_and_body(path: Path, name: str | None) -> tuple[dict[str, Any], str]:
    if path.suffix.lower() == ".toml":
        given = documents.read_document(path, _parse_toml)
    elif path.suffix.lower() in (".json", ".yaml", ".yml"):
        given = documents.read_document(path)
    else:
        return front_matter.split(documents.read_text(path), path)
    if not isinstance(given, dict):
        raise Invalid(f"{path} is not an agent. It needs keys, such as `claude_md` or `system_prompt`.")
    return _one_agent(given, path, name), ""


def _parse_toml(text: str, source: object) -> Any:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        line = re.search(r"line (\d+)", str(error))
        remedy = line and slip_in(text.split("\n")[int(line[1]) - 1])
        raise Invalid(f"{source} is not valid TOML: {error}. {remedy or 'Check the quotes there.'}") from None


def _one_agent(given: dict[str, Any], path: Path, name: str | None) -> dict[str, Any]:
    """OpenCode's config holds several under `agent`, and what it forbids at the top holds for each."""
    agents = given.get("agent")
    if not (isinstance(agents, dict) and agents and all(isinstance(each, dict) for each in agents.values())):
        return given
    if name not in agents and len(agents) > 1:
        raise Invalid(f"{path} holds several agents: {one_line(', '.join(agents), 500)}. Choose one with --name.")
    name = name if name in agents else next(iter(agents))
    agent = {"name": name, **agents[name]}
    for key in given.keys() & {"tools", "permission"}:
        shared, own = given[key], agent.get(key, {})
        shared = {"*": shared} if isinstance(shared, str) else shared
        agent[key] = shared | own if isinstance(shared, dict) and isinstance(own, dict) else own
    return agent


def _translated(given: dict[str, Any], path: Path, settings: Settings, left_out: list[str]) -> dict[str, Any]:
    """The keys that `authority` didn't take."""
    own: dict[str, Any] = {}
    for key, value in given.items():
        ours = "max_steps" if key in _STEP_KEYS else key
        if value is None or key == "description" or (key, value) == ("model", "inherit"):
            continue
        if key == "skills":
            found = [(each, _skill(each, path)) for each in authority.listed(value)]
            own[key] = [str(folder) for _, folder in found if folder]
            left_out += [
                f"skills: {one_line(str(each), 60)}, which wasn't found" for each, folder in found if not folder
            ]
        elif key == "model" and not _is_model(value, settings):
            left_out.append(
                f"model: {one_line(str(value), 60)}, which is not provider:name for a provider that Remit has"
            )
        elif key == "name" and not _is_valid(key, value):
            left_out.append(f"name: {one_line(str(value), 60)}, which is not a valid name. Choose one with --name.")
        elif key == "harness" or (key == "command" and "harness" in given):
            own[key] = value  # they are valid only together
        elif ours not in AgentSpec.model_fields:
            hint = "" if key in _NO_SLIPS else suggest(key, AgentSpec.model_fields)
            left_out.append(f"{key[:60]}.{hint}".removesuffix("."))
        elif _is_valid(ours, value):
            own[ours] = value
        else:
            left_out.append(f"{key}: {one_line(str(value), 60)}, which is not a valid {ours}")
    return own


def _is_valid(key: str, value: object) -> bool:
    try:
        parse(AgentSpec, {"name": "any", key: value})
    except Invalid:
        return False
    return True


def _is_model(value: object, settings: Settings) -> bool:
    provider, _, name = str(value).partition(":")
    return bool(name) and provider in catalog.providers(settings)


def _skill(item: object, path: Path) -> Path | None:
    """By its path, or by its name where Claude Code and its plugins keep skills."""
    if not isinstance(item, str) or len(item) > 200:
        return None
    places = (path.parent, path.absolute().parent.parent / "skills", project_of(path) / ".claude/skills")
    return next((place / item for place in places if (place / item / "SKILL.md").is_file()), None)
