"""A working folder as a project: which files belong to it, and how they stand in git."""

import contextlib
import difflib
import os
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from remit.domain.errors import Invalid
from remit.domain.text import printable, storable
from remit.runtime.sandbox import git
from remit.runtime.sandbox.paths import Workspace
from remit.workspaces import ignore
from remit.workspaces.repositories import Repository, repository_of
from remit.workspaces.store import EMPTY_TREE

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy

Ignored = Callable[[str], bool]  # of a name as a `Tree` has them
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
    return walk(workspace, workspace.folder, GLANCE_SECONDS)


def git_status(workspace: Workspace) -> str | None:
    """The branch, and the short status of the folder. None if it is in no repository, or git can't tell."""
    root = workspace.folder
    with git_in(workspace, root, 2 * GLANCE_SECONDS) as (asked, repository):
        if not (asked and repository):
            return None
        # Looking into a submodule would run git there, with that repository's configuration.
        options = ("--branch", "--no-renames", "--untracked-files=normal", "--ignore-submodules=all")
        if not (status := asked.ask(root, "status", "--porcelain", "-z", *options, "--", ".")):
            return None
        branch, *entries = status.rstrip("\0").split("\0")
        prefix = prefix_of(repository.top, root)
        if copy := workspace.view.copy:
            entries = _status_of_copy(asked, copy, prefix, entries)
    if any(entry.startswith("D") for entry in entries) and not repository.is_self_contained():
        entries = [entry for entry in entries if not entry.startswith("D")]  # these names come from a commit
    lines = [branch]
    for entry in entries:
        name = entry[3:].removeprefix(prefix)
        inside = entry[3:].startswith(prefix) and not name.startswith("/") and ".." not in name.split("/")
        if inside and not workspace.hides(root / name):
            lines.append(entry[:3] + (name or "./"))
    return "\n".join(map(shown, lines))


def _status_of_copy(asked: git.Git, copy: "Copy", prefix: str, users: list[str]) -> list[str]:
    """From its trees, since git would read every file of a copy: none has the time or inode that the index knows."""
    store, commit = copy.store, copy.manifest.commit
    changed = store.differences(copy.base, copy.tree)
    asked = replace(asked, env=asked.env | {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{store.root}/objects"'})
    words = ("diff-tree", "-r", "-z", "--name-status", f"{commit}:{prefix}" if commit else EMPTY_TREE, copy.tree)
    found = (asked.ask(store.folder, *words) or "").split("\0")
    kinds = dict(zip(found[1::2], found[::2], strict=False))
    # Bytes may differ from the commit's through line endings or a filter, so git has the last word on the user's edits.
    lines = {entry[3:]: entry[:3] for entry in users if entry.endswith("/") or entry[3:].removeprefix(prefix) in kinds}
    lines = {
        name: mark
        for name, mark in lines.items()
        if store.find(copy.tree, name.removeprefix(prefix).rstrip("/")) or "D" in mark
    }
    lines |= {prefix + name: "?? " if kinds[name] == "A" else f" {kinds[name]} " for name in changed if name in kinds}
    return [mark + name for name, mark in sorted(lines.items())]


def existing(workspace: Workspace, name: str, *, follow: bool = True) -> Path:
    """The path of something that is there. If it isn't, the error suggests what may have been meant."""
    path = workspace.resolve(name, follow=follow)
    if os.path.lexists(path):
        return path
    files = glance(workspace).files
    close = [each for each in files if each.rpartition("/")[2].casefold() == path.name.casefold()][:3]
    with contextlib.suppress(OSError):
        folder = workspace.view.path_of(path).parent
        beside = [entry.name for entry in workspace.visible(folder, workspace.view.entries(folder).values())]
        close += [
            prefix_of(workspace.folder, folder) + each for each in difflib.get_close_matches(path.name, beside, 2, 0.75)
        ]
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
    if (installed := git.find(workspace.folder)) is None:
        yield None, None
        return
    installed = replace(installed, seconds=seconds)
    repository = repository_of(folder)
    top = repository.top if repository else workspace.folder
    with git.opened(installed, top, repository) as asked:
        if folder == top or asked.ask(top, "check-ignore", "-q", f"./{folder.relative_to(top)}") is None:
            yield asked, repository
            return
    with git.opened(installed, folder, None) as asked:
        yield asked, None


def walk(workspace: Workspace, start: Path, seconds: float = git.SECONDS) -> Tree:
    """The files below a folder, given as agents know it. Git only says what to leave out, so every name is real.

    Git has `seconds` to answer, and then so has the walk. It goes level by level, so only the deepest are missed.
    """
    tree = _walk(workspace, start, _ignored(workspace, start, seconds), seconds)
    if start != workspace.folder and tree.ignored and not tree.files:  # it ignores all that it holds, but was named
        return _walk(workspace, start, lambda name: False, seconds)
    return tree


def _walk(workspace: Workspace, start: Path, ignored: Ignored, seconds: float) -> Tree:
    view, top = workspace.view, prefix_of(workspace.folder, start)
    tree, folders = Tree(), deque([(top, ignored)])
    deadline = time.monotonic() + seconds
    while folders:
        prefix, ignored = folders.popleft()
        folder = workspace.folder / prefix
        try:
            entries = view.entries(folder)
        except OSError as error:
            tree.skipped[prefix or "./"] = str(error.strerror).lower()
            continue
        if folder != start and view.copy and _is_new_environment(view.copy, prefix, entries):
            tree.ignored.append(prefix)
            continue
        if ".git" in entries and folder != start and not view.copy:  # a nested repository has rules of its own
            ignored = _ignored(workspace, folder, seconds)
        for entry in workspace.visible(folder, entries.values()):
            is_folder = entry.is_dir(follow_symlinks=False)
            name = f"{prefix}{entry.name}/" if is_folder else prefix + entry.name
            if ignored(name):
                tree.ignored.append(name)
            elif is_folder:
                folders.append((name, ignored))
            elif not entry.is_symlink():
                tree.files.append(name)
            else:
                _add_link(workspace, tree, name)
        if time.monotonic() >= deadline:
            break
    tree.skipped |= {name: OUT_OF_TIME for name, _ in folders}
    layers = {layer.path + "/" * path.is_dir() for path, layer in view.layers.items() if start in path.parents}
    tree.files.sort()
    tree.ignored = sorted({*tree.ignored, *layers}, key=lambda name: (name.count("/", 0, -1), name))
    return tree


def _is_new_environment(copy: "Copy", prefix: str, names: Collection[str]) -> bool:
    """A virtualenv or build cache that a command made. Snapshots leave it out, though no rule names it."""
    return any(marker in names for marker in ignore.MARKERS) and not copy.store.find(copy.tree, prefix[:-1])


def _add_link(workspace: Workspace, tree: Tree, name: str) -> None:
    try:
        target = workspace.view.resolve(workspace.folder / name)
    except (OSError, RuntimeError):  # a loop, which a search reports as unreadable
        target = workspace.folder / name
    if not target.is_relative_to(workspace.folder):
        tree.skipped[name] = "a link out of the folder"
    elif os.path.isdir(workspace.view.locate(target)):  # noqa: PTH112  # this one never raises
        tree.skipped[f"{name}/"] = "a link to a folder"
    elif not workspace.hides(target):
        tree.files.append(name)


def _ignored(workspace: Workspace, folder: Path, seconds: float) -> Ignored:
    """The rules below a folder. In a copy they are the base's, whatever an agent has done to a .gitignore since."""
    prefix = prefix_of(workspace.folder, folder)
    if copy := workspace.view.copy:
        manifest = copy.manifest

        def by_the_base(name: str) -> bool:
            path = name.rstrip("/")
            scope, inside = manifest.rules_in(path.rpartition("/")[0])
            return manifest.ignores(scope, path, path != name, inside) and name not in manifest.tracked

        return _by_name if prefix and by_the_base(prefix) else by_the_base
    with git_in(workspace, folder, seconds) as (asked, _):
        options = ("--others", "--ignored", "--exclude-standard", "--directory")
        found = asked.ask(folder, "ls-files", "-z", *options) if asked else None
    return _by_name if found is None else {prefix + name for name in found.split("\0")}.__contains__


def _by_name(name: str) -> bool:
    return name.rstrip("/").rpartition("/")[2] in git.ALWAYS_IGNORED


def prefix_of(top: Path, folder: Path) -> str:
    return "" if folder == top else f"{folder.relative_to(top)}/"
