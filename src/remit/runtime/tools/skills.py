"""Skills: folders with a SKILL.md. A model sees one line about each, and reads the rest when it needs to."""

import contextlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from remit import front_matter
from remit.domain.errors import Forbidden, Invalid
from remit.domain.private_files import is_private
from remit.domain.specs import Spec
from remit.domain.text import one_line
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Tool, described, on_thread
from remit.runtime.sandbox.view import View
from remit.runtime.tools import files

_MAIN = "SKILL.md"


class Reading(Spec):
    name: str
    path: str = Field(_MAIN, description="Another file of the skill, if its SKILL.md points to one.")


def tool_for(folders: Collection[str]) -> Tool:
    short = [Path(folder).name for folder in folders]
    skills = {name if short.count(name) == 1 else folder: folder for name, folder in zip(short, folders, strict=True)}

    async def read_skill(context: RunContext, wanted: Reading) -> str:
        if (folder := skills.get(wanted.name)) not in context.grant.skills:
            raise Invalid(f"You have no skill named {wanted.name}. Yours are: {', '.join(sorted(skills))}.")
        return await on_thread(context, partial(_read, context, Path(folder), wanted.path))

    lines = [f"- {name}: {_summary(Path(folder))}" for name, folder in sorted(skills.items())]
    about = "\n".join(["Read a skill's instructions before you do the work that it covers. Your skills:", *lines])
    flags: dict[str, Any] = {"read_only": True, "idempotent": True, "granted": lambda grant: bool(grant.skills)}
    return described(read_skill, description=about, run=read_skill, **flags)


def _summary(folder: Path) -> str:
    """The description in its front matter, or else how it begins."""
    text = files.text_of(folder / _MAIN, str(folder / _MAIN))
    with contextlib.suppress(Invalid):
        keys, text = front_matter.split(text, folder)
        if isinstance(description := keys.get("description"), str):
            return one_line(description, 1024)
    return one_line(text, 300)


def _read(context: RunContext, folder: Path, name: str) -> str:
    view = View(context.workdir(), context.copy)
    path = view.resolve(folder / name)
    if not path.is_relative_to(folder) or any(map(is_private, path.relative_to(folder).parts)):
        raise Forbidden(f"{name} is not part of the skill.")
    if path.is_relative_to(home := context.settings.home.resolve()) and home not in folder.parents:
        raise Forbidden(f"{name} is Remit's own data.")
    # The copy lacks a skill that is hidden from it, such as one among a home's dotfiles.
    in_copy = folder.is_relative_to(view.folder) and view.locate(folder).is_dir()
    return files.text_of(view.locate(path) if in_copy else path.resolve(), name)
