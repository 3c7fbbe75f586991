"""Choosing files by a path and a glob."""

import os
import re
import time
import unicodedata
from collections.abc import Callable
from pathlib import Path

from remit.domain.errors import Forbidden, Invalid
from remit.domain.private_files import is_private
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import project
from remit.runtime.tools.project import Tree

_SECONDS = 10
_EXAMPLES = "Globs look like *.py, src/**/*.ts or *.{ts,tsx}."


class Selection:
    def __init__(self, workspace: Workspace, path: str, glob: str) -> None:
        self._workspace, self._glob = workspace, "" if glob.strip() == "*" else glob.strip()
        found = project.existing(workspace, path)
        self.is_folder = found.is_dir()
        self.start, self.pattern = workspace.view.path_of(found), ""  # the pattern is relative to the start
        if self._glob and self.is_folder:
            if is_private(self._glob.rpartition("/")[2].rstrip("*")):
                raise Forbidden(f"{glob} names private files: agents never reach .git or .env.")
            self.start, self.pattern = _narrowed(workspace, self.start, self._glob)

    def walk(self) -> Tree:
        workspace, pattern = self._workspace, self.pattern
        if not self.is_folder:
            return Tree([str(self.start.relative_to(workspace.folder))])
        tree = project.walk(workspace, self.start)
        if not pattern:
            return tree
        matches = _matcher(pattern, anywhere="/" not in self._glob)
        skip = len(project.prefix_of(workspace.folder, self.start))
        named = [name for name in tree.ignored if pattern in (name[skip:], name.rpartition("/")[2])]
        every = tree.files
        tree.files = sorted([*(name for name in every if matches(name[skip:])), *named])
        tree.ignored = [name for name in tree.ignored if name.endswith("/") or matches(name[skip:])]
        if not tree.files:
            _check_understood(self._glob)
            if not pattern.startswith("!") and (folder := next(filter(matches, _folders(every, skip)), None)):
                example = project.shown(f"{every[0][:skip]}{folder}/**")
                raise Invalid(f"The glob {self._glob} matches only folders. For the files in one, use {example}")
        return tree


def _folders(files: list[str], skip: int) -> list[str]:
    """The folders that hold some files, each name without its first `skip` characters."""
    nearest = {name[skip:].rpartition("/")[0] for name in files}
    return sorted({name[: end.start()] for name in nearest if name for end in re.finditer("/|$", name)})


def _narrowed(workspace: Workspace, start: Path, glob: str) -> tuple[Path, str]:
    """The folders that a glob begins with are part of the path. So it can name an ignored one, or `[id]`."""
    if glob.startswith("/"):
        start, glob = workspace.folder, os.path.relpath(glob, workspace.folder)
    elif not workspace.view.locate(start / glob.partition("/")[0]).exists():
        glob = glob.removeprefix(project.prefix_of(workspace.folder, start))  # it repeats the path
    parts = [part for part in glob.split("/") if part]
    while parts and (len(parts) > 1 or "/" in glob) and (inner := workspace.resolve(str(start / parts[0]))).is_dir():
        start, parts = workspace.view.path_of(inner), parts[1:]
    return start, "/".join([*parts, "**"] if glob.endswith("/") or not parts else parts)


def _matcher(pattern: str, *, anywhere: bool) -> Callable[[str], bool]:
    import regex  # these are slow to import
    from wcmatch import glob

    if not anywhere and re.search(r"[^/{,!]\*\*|\*\*[^/},]", pattern):
        raise Invalid(f"In the glob {pattern}, ** must stand alone between slashes. {_EXAMPLES}")
    pattern = unicodedata.normalize("NFC", pattern)
    flags = glob.GLOBSTAR | glob.BRACE | glob.EXTGLOB | glob.DOTGLOB | glob.NEGATE | glob.NEGATEALL | glob.MATCHBASE
    try:
        translated = glob.translate(pattern, flags=flags if anywhere else flags & ~glob.MATCHBASE, limit=200)
        wanted, unwanted = (regex.compile("|".join(each) or "(?!)") for each in translated)
    except Exception as error:  # the library has no one class for them
        raise Invalid(f"The glob {pattern} isn't understood ({error}). {_EXAMPLES}") from None
    deadline = time.monotonic() + _SECONDS

    def matches(name: str) -> bool:
        name, left = unicodedata.normalize("NFC", name), max(deadline - time.monotonic(), 0.001)
        if pattern == (name.rpartition("/")[2] if anywhere else name):
            return True
        try:
            return bool(wanted.match(name, timeout=left) and not unwanted.match(name, timeout=left))
        except TimeoutError:
            raise Invalid(f"The glob {pattern} takes too long to match. Use fewer wildcards.") from None

    return matches


def _check_understood(glob: str) -> None:
    """Any text is a valid glob, so a mistake only shows as no match."""
    unbalanced = any(glob.count(opening) != glob.count(closing) for opening, closing in ("{}", "[]", "()"))
    outside_groups = re.sub(r"\{.*\}|\[.*\]|[?*+@!]\(.*\)", "", glob)
    if unbalanced or re.search(r"[,|;\\]|\s\*|^\^|\$$|\.\./", outside_groups) or re.search(r"\{[^,.]*\}", glob):
        raise Invalid(f"The glob {glob} isn't understood. {_EXAMPLES}")
