"""Which files an agent may touch."""

import sys
from pathlib import Path

from remit.domain.errors import Forbidden, Invalid
from remit.runtime.context import RunContext
from remit.services import protection

_PYTHON_PARTS = ("bin", "lib", "lib64", "pyvenv.cfg")  # not the whole prefix, which may be /usr or the project itself


class Workspace:
    """A run's working folder. Paths are judged after links are resolved."""

    def __init__(self, context: RunContext) -> None:
        self.root = context.workdir()
        self._home = context.settings.home.resolve()
        self._database = (
            None if context.runtime.db.postgres else Path(str(context.runtime.db.engine.url.database)).resolve()
        )
        self._protected = context.protected

    def resolve(self, path: str) -> Path:
        try:
            resolved = (self.root / path).resolve()
        except (OSError, ValueError, RuntimeError):
            raise Invalid(f"{path[:200]} is not a usable path.") from None
        if not resolved.is_relative_to(self.root):
            raise Forbidden(f"{path} is outside the working folder. Use a path inside it.")
        if self.is_hidden(resolved) or any(map(is_private, Path(path).parts)):
            raise Forbidden(f"{path} is private: agents never reach .git, .env files or Remit's own data.")
        return resolved

    def is_hidden(self, resolved: Path) -> bool:
        database = self._database
        if database and resolved.parent == database.parent and resolved.name.startswith(database.name):
            return True
        return resolved.is_relative_to(self._home) or any(map(is_private, resolved.relative_to(self.root).parts))

    def check_writable(self, resolved: Path) -> None:
        # The worker goes on importing from there, so a write would be code that runs outside any sandbox.
        if any(resolved.is_relative_to(Path(sys.prefix, part).resolve()) for part in _PYTHON_PARTS):
            raise Forbidden(f"{self.name(resolved)} is part of the Python that Remit runs on, and can't be changed.")
        if any(resolved.is_relative_to(each.resolve()) for each in protection.matches(str(self.root), self._protected)):
            raise Forbidden(f"{self.name(resolved)} is protected by a verifier, and can't be changed.")

    def name(self, resolved: Path) -> str:
        return str(resolved.relative_to(self.root))


def is_private(name: str) -> bool:
    return name.lower() == ".git" or protection.is_env_file(name)  # some file systems ignore case
