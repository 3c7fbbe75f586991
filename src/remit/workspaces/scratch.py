"""Scratch: what commands wrote to a copy's ignored paths. It is kept under the copy's name, for it and for heirs."""

import contextlib
import json
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from remit.domain.private_files import is_private
from remit.workspaces import checkouts, disk, ignore, layer_marks, slots
from remit.workspaces.slots import State
from remit.workspaces.store import Store, parents_of, tree_of


@dataclass
class Scratch:
    root: Path  # its paths lie below this as they did in the copy
    paths: list[str] = field(default_factory=list)
    tree: str = ""  # the copy's files when it was put aside
    written: list[str] = field(default_factory=list)
    inherits: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)  # folders that no tree can record


def folder_of(store: Store, key: str) -> Path:
    return store.root / "scratch" / key


def keys(store: Store) -> list[str]:
    return [folder.name for folder in store.root.glob("scratch/*")]


def load(store: Store, key: str) -> Scratch | None:
    return _load(folder_of(store, key))


def _load(folder: Path) -> Scratch | None:
    with contextlib.suppress(OSError, ValueError, TypeError):
        return Scratch(folder / "files", **json.loads((folder / "about").read_bytes()))
    return None


def share(store: Store, key: str) -> None:
    """From now on its owner gets hard links to it, since moving it would take it from an heir."""
    with contextlib.suppress(FileNotFoundError):
        (folder_of(store, key) / "shared").touch()


def of_copy(store: Store, copy: disk.Folder, state: State) -> Scratch:
    """A copy's scratch, as of its last scan."""
    layers = set(state.layers)
    outside = (path for path in state.left_out if layers.isdisjoint(parents_of(path)))
    paths = [path for path in sorted({*layers, *outside}) if _is_scratch(store, copy, state, path)]
    return Scratch(copy.root, paths, state.tree, state.written, state.inherits, state.empty)


def _is_scratch(store: Store, copy: disk.Folder, state: State, path: str) -> bool:
    status = copy.status(path)
    if status is None or not ignore.CACHES.isdisjoint(path.split("/")) or checkouts.is_extra(copy, state, path):
        return False
    if stat.S_ISDIR(status.st_mode):
        if path not in state.layers and not os.listdir(copy.at(path)):  # noqa: PTH208
            state.empty.append(path)
        return any(not store.entry(state.tree, each) for each in _below(copy, path))
    is_mount_point = path in state.layers and not status.st_size
    return disk.mode_of(status) is not None and not is_mount_point and not store.entry(state.tree, path)


def left_behind(store: Store, copy: disk.Folder, scratch: Scratch) -> list[str]:
    """Those of a copy's scratch paths that hold a file, and not just the marks of deleted ones."""

    def is_file(path: str) -> bool:
        return bool((status := copy.status(path)) and disk.mode_of(status)) and not store.entry(scratch.tree, path)

    return [path for path in scratch.paths if not copy.is_folder(path) or any(map(is_file, _below(copy, path)))]


def _below(copy: disk.Folder, folder: str) -> Iterator[str]:
    """All but folders, caches and the places where the sandbox covers private files."""
    with os.scandir(copy.at(folder)) as found:
        entries = sorted((each.is_dir(follow_symlinks=False), each.name) for each in found)
    for is_folder, name in entries:
        if name not in ignore.CACHES and (is_folder or not is_private(name)):
            deeper = is_folder and folder.count("/") < disk.MAX_DEPTH
            yield from _below(copy, f"{folder}/{name}") if deeper else [f"{folder}/{name}"]


def put_aside(copy: disk.Folder, scratch: Scratch) -> None:
    """Notes what is to be kept. After that `publish` can be repeated, by anyone, until it is done."""
    (staged := copy.root.parent / "kept" / "files").mkdir(parents=True, exist_ok=True)
    about = {name: value for name, value in vars(scratch).items() if name != "root"}
    disk.replace_file(staged.parent / "about", json.dumps(about).encode())


def publish(store: Store, slot: Path, key: str) -> None:
    if (scratch := _load(slot / "kept")) is None:
        return
    with disk.Folder(slot / "files", owns=True) as copy, disk.Folder(scratch.root, owns=True) as kept:
        for path in scratch.paths:
            copy.move(path, kept)
            for each, _ in store.entries(tree_of(store.find(scratch.tree, path)), f"{path}/"):
                kept.remove(each)
    drop(store, key)
    (store.root / "scratch").mkdir(exist_ok=True)
    (slot / "kept").rename(folder_of(store, key))


def drop(store: Store, key: str) -> None:
    slots.discard(store, folder_of(store, key))


def bring_back(store: Store, copy: disk.Folder, state: State, key: str, scratch: Scratch) -> None:
    """Puts a name's scratch into its copy, around the tree's files. It can be repeated after a crash."""
    is_shared = (folder_of(store, key) / "shared").exists()
    with disk.Folder(scratch.root, owns=True) as kept:
        for path in (path for path in scratch.paths if checkouts.has_room(store, state.tree, path)):
            subtree = tree_of(store.find(state.tree, path))
            if not kept.is_folder(path) and store.listing(subtree):
                continue
            if is_shared:
                link(kept, path, copy)
            else:
                kept.move(path, copy)
            for each, entry in store.entries(subtree, f"{path}/"):
                copy.write(each, entry.mode, store.read(entry.blob))
            state.left_out.append(path)


def flattened(lowers: Sequence[Path], target: Path) -> Path:
    """One folder of hard links that shows what these layers show together."""
    target.mkdir(parents=True)
    with disk.Folder(target, owns=True) as flat:
        for lower in lowers:
            with disk.Folder(lower, owns=True) as layer:
                for name in os.listdir(layer.at("")):  # noqa: PTH208
                    link(layer, name, flat)
    return target


def link(source: disk.Folder, path: str, target: disk.Folder) -> None:
    """Lays a file or folder over the same path in another folder, by the rules of overlays."""
    if not source.is_folder(path):
        target.remove(path)
        with disk.unless_absent():
            (parent, name), (new_parent, _) = source.place(path), target.place(path, make=True)
            os.link(name, name, src_dir_fd=parent, dst_dir_fd=new_parent, follow_symlinks=False)
    elif path.count("/") < disk.MAX_DEPTH:
        if layer_marks.is_opaque(source.at(path)) or (target.status(path) and not target.is_folder(path)):
            target.remove(path)
            with contextlib.suppress(OSError):
                layer_marks.mark_opaque(target.at(path, make=True))
        target.at(path, make=True)
        for name in os.listdir(source.at(path)):  # noqa: PTH208
            link(source, f"{path}/{name}", target)
