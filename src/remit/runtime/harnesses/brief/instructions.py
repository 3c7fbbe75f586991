"""A project's own instructions for agents: its AGENTS.md or CLAUDE.md, with the files that it imports."""

import os
from collections.abc import Iterator
from pathlib import Path

from remit.domain.errors import RemitError
from remit.domain.prompt_imports import MAX_DEPTH, imports_in
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import files

NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_MAX_FILES = 50


def read(workspace: Workspace, chars: int) -> str:
    """The first of `NAMES` that has any text. Reading stops soon after `chars`."""
    for name in NAMES:
        if not os.path.lexists(workspace.view.locate(workspace.folder / name)):
            continue  # or in a home folder, it would be reported as private
        text = ""
        for part in _parts(workspace, workspace.folder, name, set(), 0):
            if len(text := f"{text}\n\n{part}".strip()) > chars:
                break
        if text:
            return text
    return ""


def _parts(workspace: Workspace, folder: Path, name: str, seen: set[Path], depth: int) -> Iterator[str]:
    """A file and then its imports. Each is read as `read_file` would, so nothing private or outside gets in."""
    try:
        path = workspace.resolve(str(folder / os.path.expanduser(name)))  # noqa: PTH111  # this one never raises
        if path in seen or not path.is_file():  # such as @mention, or the name of a package
            return
        if depth > MAX_DEPTH or len(seen) >= _MAX_FILES:
            yield f"[{workspace.name(path)} is left out, since there are too many imports.]"
            return
        seen.add(path)
        text = files.text_of(path, name).replace("\r\n", "\n").strip()
    except (RemitError, OSError):
        yield f"[{name} is left out: it is outside the working folder, private, or not UTF-8 text.]"
        return
    if text:
        yield f'<instructions file="{workspace.name(path)}">\n{text}\n</instructions>'
    for _, _, imported in imports_in(text):
        yield from _parts(workspace, workspace.view.path_of(path).parent, imported, seen, depth + 1)
