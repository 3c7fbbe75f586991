"""Which files an agent may touch."""

import contextlib
import os
import sys
import unicodedata
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path

from remit.domain.errors import Forbidden, Invalid
from remit.domain.private_files import is_private
from remit.runtime.core.context import RunContext
from remit.services.core import protected_files

_PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")  # not the whole prefix, which may be /usr or the project itself


class Workspace:
    """A run's working folder. Paths are judged after links are resolved."""

    def __init__(self, context: RunContext) -> None:
        self.root = context.workdir()
        self._protected = protected(context)
        starts = [f"{str(context.settings.home.resolve()).rstrip('/')}/"]
        if not context.runtime.db.postgres:  # the database, and its journals beside it
            starts.append(str(Path(str(context.runtime.db.engine.url.database)).resolve()))
        # A home's dotfiles hold keys, and scripts that run at each login.
        if (user_home := Path.home().resolve()).is_relative_to(self.root):
            starts.append(f"{str(user_home).rstrip('/')}/.")
        self._hidden_starts = tuple(starts)

    def resolve(self, path: str, *, follow: bool = True) -> Path:
        """Without `follow`, a path that ends in a link stands for the link itself."""
        try:
            given = self.root / path if path.isascii() else _as_saved(self.root / path)
            resolved = given.resolve() if follow or given.name == ".." else given.parent.resolve() / given.name
        except (OSError, ValueError, RuntimeError):
            raise Invalid(f"{path[:200]} is not a usable path.") from None
        if not resolved.is_relative_to(self.root):
            raise Forbidden(f"{path} is outside the working folder. Use a path inside it.")
        if self.is_hidden(resolved) or any(map(is_private, Path(path).parts)):
            raise Forbidden(f"{path} is private: agents never reach .git, .env, a home's dotfiles or Remit's own data.")
        return resolved

    def is_hidden(self, resolved: Path) -> bool:
        parts = resolved.relative_to(self.root).parts
        return f"{resolved}/".startswith(self._hidden_starts) or any(map(is_private, parts))

    def visible(self, folder: Path, entries: Iterable[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
        """The entries of a folder that aren't hidden. It is `is_hidden`, made quick for a walk."""
        if f"{folder}/".startswith(self._hidden_starts):
            return []
        if any(start.startswith(str(folder)) for start in self._hidden_starts):
            entries = (entry for entry in entries if not f"{entry.path}/".startswith(self._hidden_starts))
        return [entry for entry in entries if not is_private(entry.name)]

    def check_writable(self, resolved: Path) -> None:
        # The worker goes on importing from there, so a write would be code that runs outside any sandbox.
        if any(resolved.is_relative_to(Path(sys.prefix, part).resolve()) for part in _PYTHON_PARTS):
            raise Forbidden(f"{self.name(resolved)} is part of the Python that Remit runs on, and can't be changed.")
        if module := _shadowed_by(resolved):
            raise Forbidden(f"Remit would import {self.name(resolved)} in place of {module}. Use another name.")
        if protected_files.covers(self.root, self._protected, resolved):
            raise Forbidden(f"{self.name(resolved)} is protected by a verifier or as a skill, and can't be written.")

    def name(self, resolved: Path) -> str:
        return str(resolved.relative_to(self.root))


def _as_saved(path: Path) -> Path:
    """An accent is saved as part of its letter or after it, and the two look the same."""
    if os.path.lexists(path):
        return path
    folder, name = _as_saved(path.parent), unicodedata.normalize("NFC", path.name)
    with contextlib.suppress(OSError):
        if not os.path.lexists(folder / path.name):
            return next(
                (each for each in folder.iterdir() if unicodedata.normalize("NFC", each.name) == name),
                folder / path.name,
            )
    return folder / path.name


def protected(context: RunContext) -> list[str]:
    """The patterns of the files that the run can't change."""
    return [*context.protected, *protected_files.of_skills(context.run.workdir, context.grant.skills)]


def _shadowed_by(path: Path) -> str | None:
    """The installed module that a file would replace. A script, and `--app`, put their own folder first in line."""
    if path.suffix != ".py" or path.exists():
        return None
    module = path.parent if path.name == "__init__.py" else path.with_suffix("")
    if module.name in ("test", "tests"):  # often installed, and never imported
        return None
    others = [entry for entry in sys.path if Path(entry).resolve() != module.parent]
    return module.name if len(others) < len(sys.path) and PathFinder.find_spec(module.name, others) else None
