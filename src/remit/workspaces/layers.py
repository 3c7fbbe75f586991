"""What a copy shows besides its tree: the user's ignored paths, and the scratch that it inherits."""

import contextlib
import os
import stat
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from remit.workspaces import checkouts, disk, ignore, scratch
from remit.workspaces.manifests import Manifest
from remit.workspaces.scans import file_limit
from remit.workspaces.scratch import Scratch
from remit.workspaces.store import FOLDER, Store, parents_of, tree_of

_MAX_LOWERS = 6  # a mount's options must fit in one page of memory


class Layer(NamedTuple):
    """An ignored folder or very large file, which the copy shows without holding it."""

    path: str
    lowers: list[Path]  # lowest first: the user's own, then inherited scratch. A file has only one.
    upper: Path  # the copy's own folder at that path
    work: Path
    is_dependency: bool


def plan(
    store: Store, manifest: Manifest, slot: Path, tree: str, inherited: Sequence[Scratch], deleted: Collection[str]
) -> tuple[list[Layer], dict[str, Path]]:
    """The layers, and for each small file to copy in, the folder that has it."""
    folders: set[str] = set()
    files: dict[str, Path] = {}
    large: dict[str, Path] = {}
    users = Scratch(store.folder, [*manifest.ignored, *manifest.crowded, *manifest.large])
    for source in (users, *inherited):
        with disk.unless_absent(), disk.Folder(source.root) as folder:
            for path in source.paths:
                with contextlib.suppress(PermissionError):
                    if (status := folder.status(path)) is None:
                        continue
                    folders.discard(path)
                    files.pop(path, None)
                    large.pop(path, None)
                    if stat.S_ISDIR(status.st_mode):
                        folders.add(path)
                    else:
                        (large if status.st_size > file_limit(store) else files)[path] = source.root
    taken = _Taken(store, tree)
    every = folders | files.keys() | large.keys()
    shown = {path for path in every if every.isdisjoint(parents_of(path)) and taken.has_room(path, path in folders)}
    shown -= set(deleted) - folders
    layers = []
    for number, path in enumerate(sorted(shown - files.keys())):
        if path in folders:
            lowers = [each.root / path for each in (users, *inherited) if _can_be_shown(each.root / path)]
        else:
            lowers = [large[path] / path]
        is_dependency = path in manifest.dependencies or any(map(ignore.is_dependency, lowers))
        if len(lowers) > _MAX_LOWERS:
            lowers[1:] = [scratch.flattened(lowers[1:], slot / "work" / f"flat{number}")]
        layers.append(Layer(path, lowers, slot / "files" / path, slot / "work" / str(number), is_dependency))
    return layers, {path: root for path, root in files.items() if path in shown}


def _can_be_shown(path: Path) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and path.is_dir() and os.path.realpath(path) == str(path)


class _Taken:
    def __init__(self, store: Store, tree: str) -> None:
        self._store, self._tree = store, tree
        self._names: dict[str, dict[str, bool] | None] = {}

    def has_room(self, path: str, is_folder: bool) -> bool:
        """A layer may share its folder with the tree's files. Nothing else may share a path."""
        folder, _, name = path.rpartition("/")
        if folder not in self._names:
            self._names[folder] = self._folders_in(folder)
        names = self._names[folder]
        return names is not None and (name not in names or (is_folder and names[name]))

    def _folders_in(self, folder: str) -> dict[str, bool] | None:
        if folder and not checkouts.has_room(self._store, self._tree, folder):
            return None
        tree = tree_of(self._store.find(self._tree, folder)) if folder else self._tree
        return {name: entry.mode == FOLDER for name, entry in self._store.listing(tree).items()}
