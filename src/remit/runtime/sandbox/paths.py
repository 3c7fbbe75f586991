"""Which files an agent may touch."""

import contextlib
import os
import sys
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from importlib.machinery import PathFinder
from pathlib import Path

from remit.domain.errors import Forbidden, Invalid
from remit.domain.private_files import is_private
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox.view import View
from remit.services.core import protected_files
from remit.workspaces import ignore

_PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")  # not the whole prefix, which may be /usr or the project itself


class Workspace:
    """A run's working folder, or its private copy. Paths are judged after links are resolved.

    It takes paths as an agent knows them, in `folder`. Those that it gives are where the files are on the host, which
    is below `root` unless they are in a layer, and `name` turns them back.
    """

    def __init__(self, context: RunContext) -> None:
        self.view = View(context.workdir(), context.copy)
        self.folder, self.root = self.view.folder, self.view.root
        self._protected = protected(context)
        starts = [f"{str(context.settings.home.resolve()).rstrip('/')}/"]
        if not context.runtime.db.postgres:  # the database, and its journals beside it
            starts.append(str(Path(str(context.runtime.db.engine.url.database)).resolve()))
        # A home's dotfiles hold keys, and scripts that run at each login.
        if (user_home := Path.home().resolve()).is_relative_to(self.folder):
            starts.append(f"{str(user_home).rstrip('/')}/.")
        self._hidden_starts = tuple(starts)

    def resolve(self, path: str, *, follow: bool = True) -> Path:
        """Without `follow`, a path that ends in a link stands for the link itself."""
        try:
            given, real = (
                self.folder / path if path.isascii() else self._as_saved(self.folder / path),
                self.view.resolve,
            )
            resolved = real(given) if follow or given.name == ".." else real(given.parent) / given.name
        except (OSError, ValueError, RuntimeError):
            raise Invalid(f"{path[:200]} is not a usable path.") from None
        if not resolved.is_relative_to(self.folder):
            raise Forbidden(f"{path} is outside the working folder. Use a path inside it.")
        if self.hides(resolved) or any(map(is_private, Path(path).parts)):
            raise Forbidden(f"{path} is private: agents never reach .git, .env, a home's dotfiles or Remit's own data.")
        return self.view.locate(resolved)

    def is_hidden(self, resolved: Path) -> bool:
        return self.hides(self.view.path_of(resolved))

    def hides(self, path: Path) -> bool:
        """`is_hidden`, for a path as an agent knows it."""
        return f"{path}/".startswith(self._hidden_starts) or any(map(is_private, path.relative_to(self.folder).parts))

    def visible(self, folder: Path, entries: Iterable[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
        """The entries of a folder that aren't hidden. It is `hides`, made quick for a walk."""
        if (prefix := f"{str(folder).rstrip('/')}/").startswith(self._hidden_starts):
            return []
        if any(start.startswith(prefix) for start in self._hidden_starts):
            entries = (entry for entry in entries if not f"{prefix}{entry.name}/".startswith(self._hidden_starts))
        return [entry for entry in entries if not is_private(entry.name)]

    def check_writable(self, resolved: Path) -> None:
        path, name = self.view.path_of(resolved), self.name(resolved)
        # The worker goes on importing from there, so a write would be code that runs outside any sandbox.
        if any(path.is_relative_to(Path(sys.prefix, part).resolve()) for part in _PYTHON_PARTS):
            raise Forbidden(f"{name} is part of the Python that Remit runs on, and can't be changed.")
        if not resolved.exists() and (module := _shadowed_by(path)):
            raise Forbidden(f"Remit would import {name} in place of {module}. Use another name.")
        if protected_files.covers(self.root, self._protected, self.view.own(path)):
            raise Forbidden(f"{name} is protected by a verifier or as a skill, and can't be written.")
        if installed := self._dependency_folder(path):
            raise Forbidden(
                f"{name} is in {installed.relative_to(self.folder)}, which holds installed packages or programs on "
                "PATH. File tools can't change those: change the project's own source, or its list of dependencies."
            )
        if path in self.view.layers:
            raise Forbidden(f"{name} is ignored or very large, so your copy only shows it. It must stay where it is.")

    def hard_links(self, resolved: Path) -> list[Path]:
        """All the names of a file that has several. None if one is protected, hidden or outside the folder."""
        if not resolved.is_file() or (file := resolved.stat()).st_nlink == 1:
            return []
        found = []
        for path in (Path(folder, name) for folder, _, names in os.walk(self.root) for name in names):
            with contextlib.suppress(OSError, Forbidden):
                if os.path.samestat(path.lstat(), file):
                    self.check_writable(self.resolve(self.name(path)))
                    found.append(path)
            if len(found) == file.st_nlink:
                return found
        return []

    def _dependency_folder(self, path: Path) -> Path | None:
        if path.name in ignore.ENVIRONMENT_MARKERS:  # it would turn what was written beside it into one
            return path
        inside = [each for each in (path, *path.parents) if self.folder in each.parents]
        found = (
            each
            for each in inside
            if each in self._on_path
            or each.name in ignore.DEPENDENCIES
            or any(map(ignore.is_dependency, self.view.places(each)))
        )
        return next(found, None)

    @cached_property
    def _on_path(self) -> set[Path]:
        return {Path(os.path.realpath(self.folder / entry)) for entry in os.get_exec_path()}

    def name(self, resolved: Path) -> str:
        return str(self.view.path_of(resolved).relative_to(self.folder))

    def _as_saved(self, path: Path) -> Path:
        """An accent is saved as part of its letter or after it, and the two look the same."""
        if self.folder not in path.parents:
            return path
        folder, name = self._as_saved(path.parent), unicodedata.normalize("NFC", path.name)
        with contextlib.suppress(OSError):
            real = self.view.resolve(folder)
            if real.is_relative_to(self.folder) and not os.path.lexists(self.view.locate(real / path.name)):
                alike = (each for each in self.view.entries(real) if unicodedata.normalize("NFC", each) == name)
                return folder / next(alike, path.name)
        return folder / path.name


def protected(context: RunContext) -> list[str]:
    """The patterns of the files that the run can't change."""
    return [*context.protected, *protected_files.of_skills(context.run.workdir, context.grant.skills)]


def _shadowed_by(path: Path) -> str | None:
    """The installed module that a file would replace. A script, and `--app`, put their own folder first in line."""
    if path.suffix != ".py":
        return None
    module = path.parent if path.name == "__init__.py" else path.with_suffix("")
    if module.name in ("test", "tests"):  # often installed, and never imported
        return None
    others = [entry for entry in sys.path if Path(entry).resolve() != module.parent]
    return module.name if len(others) < len(sys.path) and PathFinder.find_spec(module.name, others) else None
