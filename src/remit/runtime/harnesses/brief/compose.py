"""Putting a run's brief together. What a goal's agents share comes first, so that a prompt cache can serve it."""

import platform
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import PurePath

from remit.domain import clock
from remit.domain.grants import WRITE_TOOLS
from remit.domain.states import Role
from remit.domain.text import clip_middle
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import on_thread
from remit.runtime.harnesses.brief import instructions
from remit.runtime.harnesses.brief.outline import outline
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import project
from remit.services.execution import briefs

# A brief shows an agent nothing that its own tools couldn't.
_READS = {"read_file", "search_files", "shell"}
_LOOKS = {*_READS, "list_files"}
_WRITES = {*WRITE_TOOLS, "shell"}

_UNKNOWN_WINDOW, _FULL_WINDOW = 32_000, 64_000  # tokens. At the second, each part has all of its room.
_INSTRUCTIONS_CHARS, _OUTLINE_CHARS, _STATUS_CHARS, _CHECK_CHARS = 32_000, 5000, 2500, 12_000
_CARRIED_CHARS = 16_000
_NESTED_SHOWN = 20

_METHOD = "Read the code before you change it. Fix causes, in the project's own style, and change no more than needed."
_JUDGED = "Don't weaken the tests or the check. Call run_check after a change."


@dataclass(frozen=True, slots=True)
class Brief:
    project: str = ""  # goes before the agent's own system prompt
    state: str = ""  # goes after the prompt, since it differs from run to run

    def system(self, own: str) -> str:
        return _joined(self.project, own)

    def prompt(self, own: str) -> str:
        return _joined(own, self.state)


def _joined(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


async def brief_for(context: RunContext, window: int | None) -> Brief:
    """It is made once and stored, so that a resumed run sends the same request. `window` is the model's, in tokens."""
    run = context.run
    if run.brief is not None:
        return Brief(**run.brief)
    tools = set() if run.config.get("closing") else context.grant.tools.intersection(run.config["tools"])
    # A run that has called its model without a brief must go on without one.
    if run.tool_schemas is not None or not (tools & (_LOOKS | _WRITES) or "check" in run.config):
        return Brief()
    share = min(window or _UNKNOWN_WINDOW, _FULL_WINDOW) / _FULL_WINDOW
    workspace = Workspace(context)
    # An agent that can only write pins them too, before it can change them.
    rules = await _instructions(context, workspace, share) if tools & (_READS | _WRITES) else ""
    layout, status = await on_thread(context, partial(_look, workspace, share)) if tools & _LOOKS else ("", "")
    writes = tools & _WRITES and run.role != Role.REVIEW
    method = f"{_METHOD} {_JUDGED * ('check' in run.config)}".strip() if writes else ""
    shared = _joined(_environment(workspace), rules if tools & _READS else "", layout, method)
    carried = (
        clip_middle(context.files.briefing, int(_CARRIED_CHARS * share)) if context.files and tools & _READS else ""
    )
    state = _joined(status, carried.strip(), await _latest_check(context, share))
    brief = Brief(context.masker.text(shared), context.masker.text(state))
    await context.call(briefs.store, asdict(brief))
    return brief


def _environment(workspace: Workspace) -> str:
    system = {"Darwin": "macOS"}.get(platform.system(), platform.system())
    return f"Working folder: {workspace.folder}\nPlatform: {system}\nDate: {clock.now().astimezone():%Y-%m-%d}"


async def _instructions(context: RunContext, workspace: Workspace, share: float) -> str:
    text = await on_thread(context, lambda: context.masker.text(instructions.read(workspace, _INSTRUCTIONS_CHARS)))
    if context.run.goal_id:
        text = await context.call(briefs.pin_instructions, text[: _INSTRUCTIONS_CHARS + 1])
    if len(text) > (room := int(_INSTRUCTIONS_CHARS * share)):
        text = f"{text[:room]}\n[The instructions are cut short here. Read the file for the rest.]"
    return text and f"Follow the project's instructions, unless your task says otherwise:\n{text}"


def _look(workspace: Workspace, share: float) -> tuple[str, str]:
    tree = project.glance(workspace)
    unopened = [f"{name}…" for name, why in tree.skipped.items() if why == project.OUT_OF_TIME]
    files = tree.files + unopened
    layout = f"Files:\n{outline(files, int(_OUTLINE_CHARS * share))}" if files else "There are no files yet."
    if unopened:
        layout += "\n[The folder is too large to go through, so deeper files are neither shown nor counted.]"
    others = (path for path in files if path.endswith(".md") and path not in instructions.NAMES)
    if nested := [path for path in others if PurePath(path).name in instructions.NAMES]:
        named = ", ".join(map(project.shown, nested[: max(1, int(_NESTED_SHOWN * share))]))
        layout += f"\nSome folders have instructions of their own, to read before you work there: {named}"
    status = project.git_status(workspace)
    if status and "\n" not in status:  # only the branch
        status += " (no changes)"
    return layout, f"Git status:\n{clip_middle(status, int(_STATUS_CHARS * share))}" if status else ""


async def _latest_check(context: RunContext, share: float) -> str:
    run = context.run
    if "check" not in run.config:
        return ""
    output = await context.runtime.storage.read(briefs.latest_check, context.lease, run.config["check"])
    if output is None:
        return "The check has not been run yet. run_check runs it."
    # After a rejection, the prompt already holds it as the verdict.
    if (printed := output.partition("\n")[2].strip()) and f"rejected it: {printed}" in run.prompt:
        return ""
    return f"The check's result before you began:\n{clip_middle(output, int(_CHECK_CHARS * share))}"
