"""A working folder as a project: which files belong to it, and how they stand in git."""

import contextlib
import difflib
import os
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from remit.domain.errors import Invalid
from remit.domain.text import printable, storable
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import git
from remit.workspaces.repositories import Repository, repository_of

GLANCE_SECONDS = 1.5  # for what nobody asked for, such as an outline or a hint: the folder may be a whole home
OUT_OF_TIME = "out of time"


@dataclass
class Tree:
    """What a walk found. Names are relative to the working folder, and a folder's name ends with a slash."""

    files: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why each wasn't entered


def glance(workspace: Workspace) -> Tree:
    """As much of the working folder as can be seen quickly."""
    return walk(workspace, workspace.root, GLANCE_SECONDS)


def git_status(workspace: Workspace) -> str | None:
    """The branch, and the short status of the folder. None if it is in no repository, or git can't tell."""
    root = workspace.root
    with git_in(workspace, root, 2 * GLANCE_SECONDS) as (asked, repository):
        if not (asked and repository):
            return None
        # Looking into a submodule would run git there, with that repository's configuration.
        options = ("--branch", "--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
        status = asked.ask(root, "status", "--porcelain", "-z", *options, "--", ".")
    if not status:
        return None
    branch, *entries = status.rstrip("\0").split("\0")
    if any(entry.startswith("D") for entry in entries) and not repository.is_self_contained():
        entries = [entry for entry in entries if not entry.startswith("D")]  # these names come from a commit
    lines, prefix = [branch], prefix_of(repository.top, root)
    for entry in entries:
        name = entry[3:].removeprefix(prefix)
        inside = entry[3:].startswith(prefix) and not name.startswith("/") and ".." not in name.split("/")
        if inside and not workspace.is_hidden(root / name):
            lines.append(entry[:3] + (name or "./"))
    return "\n".join(map(shown, lines))


def existing(workspace: Workspace, name: str, *, follow: bool = True) -> Path:
    """The path of something that is there. If it isn't, the error suggests what may have been meant."""
    path = workspace.resolve(name, follow=follow)
    if os.path.lexists(path):
        return path
    files = glance(workspace).files
    close = [each for each in files if each.rpartition("/")[2].casefold() == path.name.casefold()][:3]
    with contextlib.suppress(OSError), os.scandir(path.parent) as entries:
        beside = [entry.name for entry in workspace.visible(path.parent, entries)]
        close += [workspace.name(path.parent / each) for each in difflib.get_close_matches(path.name, beside, 2, 0.75)]
    hint = f" Did you mean {' or '.join(map(shown, dict.fromkeys(close)))}?" if close else ""
    if not hint and "*" in name:
        hint = " A path can't have wildcards: list_files and search_files take those as `glob`."
    raise Invalid(f"There is no file or folder named {name}.{hint}")


def shown(name: str) -> str:
    """A name on one line, whatever bytes it has."""
    return printable(storable(name)).replace("\n", "\\n")


@contextlib.contextmanager
def git_in(
    workspace: Workspace, folder: Path, seconds: float = git.SECONDS
) -> Iterator[tuple[git.Git | None, Repository | None]]:
    """Git under the ignore rules that hold in a folder. An ignored folder is a project of its own."""
    if (installed := git.find(workspace.root)) is None:
        yield None, None
        return
    installed = replace(installed, seconds=seconds)
    repository = repository_of(folder)
    top = repository.top if repository else workspace.root
    with git.opened(installed, top, repository) as asked:
        if folder == top or asked.ask(top, "check-ignore", "-q", f"./{folder.relative_to(top)}") is None:
            yield asked, repository
            return
    with git.opened(installed, folder, None) as asked:
        yield asked, None


def walk(workspace: Workspace, start: Path, seconds: float = git.SECONDS) -> Tree:
    """The files below a folder. Git only says what to leave out, so every name is one that is really there.

    Git has `seconds` to answer, and then so has the walk. It goes level by level, so only the deepest are missed.
    """
    tree = _walk(workspace, start, _ignored(workspace, start, seconds), seconds)
    if start != workspace.root and tree.ignored and not tree.files:  # it ignores all that it holds, but was named
        return _walk(workspace, start, set(), seconds)
    return tree


def _walk(workspace: Workspace, start: Path, ignored: set[str] | None, seconds: float) -> Tree:
    tree, folders = Tree(), deque([(prefix_of(workspace.root, start), ignored)])
    deadline = time.monotonic() + seconds
    while folders:
        prefix, ignored = folders.popleft()
        folder = workspace.root / prefix
        try:
            with os.scandir(folder) as found:
                entries = {entry.name: entry for entry in found}
        except OSError as error:
            tree.skipped[prefix or "./"] = str(error.strerror).lower()
            continue
        if ".git" in entries and folder != start:  # a nested repository has rules of its own
            ignored = _ignored(workspace, folder, seconds)
        for entry in workspace.visible(folder, entries.values()):
            is_folder = entry.is_dir(follow_symlinks=False)
            name = f"{prefix}{entry.name}/" if is_folder else prefix + entry.name
            if entry.name in git.ALWAYS_IGNORED if ignored is None else name in ignored:
                tree.ignored.append(name)
            elif is_folder:
                folders.append((name, ignored))
            elif not entry.is_symlink():
                tree.files.append(name)
            elif not (target := Path(os.path.realpath(entry))).is_relative_to(workspace.root):
                tree.skipped[name] = "a link out of the folder"
            elif os.path.isdir(target):  # noqa: PTH112  # this one never raises
                tree.skipped[f"{name}/"] = "a link to a folder"
            elif not workspace.is_hidden(target):
                tree.files.append(name)
        if time.monotonic() >= deadline:
            break
    tree.skipped |= {name: OUT_OF_TIME for name, _ in folders}
    tree.files.sort()
    tree.ignored.sort(key=lambda name: (name.count("/", 0, -1), name))
    return tree


def _ignored(workspace: Workspace, folder: Path, seconds: float) -> set[str] | None:
    """The ignored paths below a folder, or None if git can't tell."""
    with git_in(workspace, folder, seconds) as (asked, _):
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        found = asked.ask(folder, "ls-files", "-z", *options) if asked else None
    prefix = prefix_of(workspace.root, folder)
    return None if found is None else {prefix + name for name in found.split("\0")}


def prefix_of(top: Path, folder: Path) -> str:
    return "" if folder == top else f"{folder.relative_to(top)}/"
