"""Making a copy's files those of a tree, with times that build tools can trust."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from remit.workspaces import disk, snapshots, stamps
from remit.workspaces.manifests import Manifest
from remit.workspaces.scans import Scan
from remit.workspaces.slots import State
from remit.workspaces.store import EMPTY_TREE, FOLDER, Entry, Store, parents_of


def reset(store: Store, copy: disk.Folder, state: State, tree: str, *, users_times: bool = False) -> list[str]:
    """Writes only what differs, and returns those paths.

    With `users_times`, a file that is known to equal the user's gets its time, so that their build isn't redone.
    """
    wanted = {path: new for path, (_, new) in store.differences(state.tree, tree).items()}
    wanted |= {path: store.find(tree, path) for path in state.dirty}
    paths = sorted(wanted)
    for path in paths if state.tree != EMPTY_TREE or state.dirty else []:
        # A folder stays where the tree has one, though a file of that name has gone.
        entry = wanted[path] or store.find(tree, path) if copy.is_folder(path) else None
        if entry and entry.mode == FOLDER:
            os.fchmod(copy.at(path), disk.FOLDER_PERMISSIONS)
        else:
            copy.remove(path)
    known, written = stamps.load(store.root / "stamps") if users_times else set(), []
    with snapshots.opened(store) if known else contextlib.nullcontext() as users:
        for path in paths:
            if (entry := wanted[path]) is None:
                copy.remove_empty_parents(path)
            elif entry.mode != FOLDER:
                theirs = users and _status(users, path)
                modified = theirs.st_mtime_ns if theirs and stamps.stamp(theirs, entry.blob) in known else None
                written.append((copy.write(path, entry.mode, store.read(entry.blob), modified), entry.blob))
    now = stamps.now()
    stamps.add(
        copy.root.parent / "stamps", (stamps.stamp(*each) for each in written if stamps.is_settled(each[0], now))
    )
    state.tree, state.dirty = tree, []
    return paths


def drop_extras(copy: disk.Folder, state: State, sources: Mapping[str, Path]) -> None:
    """Removes the ignored files that were copied in, unless they are still wanted and up to date."""
    for path, known in list(state.extras.items()):
        source, own = path in sources and _lstat(sources[path] / path), copy.status(path)
        if not (source and own and known == [stamps.stamp(source), stamps.stamp(own)]):
            del state.extras[path]
            copy.remove(path)
            copy.remove_empty_parents(path)


def add_extras(copy: disk.Folder, state: State, sources: Mapping[str, Path], limit: int) -> None:
    """Copies in small ignored files, each from the folder that `sources` names for it."""
    for root in set(sources.values()):
        with disk.unless_absent(), disk.Folder(root) as folder:
            for path in sorted(path for path in sources.keys() - state.extras.keys() if sources[path] == root):
                started = stamps.now()
                with disk.unless_absent(), contextlib.suppress(PermissionError):
                    status, data = folder.read(path, limit)
                    if data is not None and (mode := disk.mode_of(status)):
                        own = copy.write(path, mode, data, status.st_mtime_ns)
                        source = stamps.stamp(status) if stamps.is_settled(status, started) else 0
                        state.extras[path] = [source, stamps.stamp(own)]


def is_extra(copy: disk.Folder, state: State, path: str) -> bool:
    """Whether it is a file that was copied in, and hasn't changed since."""
    status = copy.status(path) if path in state.extras else None
    return status is not None and stamps.stamp(status) == state.extras[path][1]


def hide(copy: disk.Folder, paths: Iterable[str]) -> None:
    """Makes an overlay show these files of its lower layers as deleted."""
    for path in paths:
        with contextlib.suppress(PermissionError, FileExistsError):  # kernels without whiteouts have no overlays either
            parent, name = copy.place(path, make=True)
            os.mknod(name, stat.S_IFCHR, dir_fd=parent)


def has_room(store: Store, tree: str, path: str) -> bool:
    """Whether no file of the tree is at a path or above it."""
    return not any(store.entry(tree, each) for each in (path, *parents_of(path)))


def unlike_users(store: Store, manifest: Manifest, tree: str, since_ns: int) -> list[str]:
    """The tree's files that may differ from the user's, or that the user has written since a time."""
    with snapshots.opened(store) as folder:
        scan = _Comparison(store, manifest, folder, tree)
        scan.since_ns = since_ns
        scan.look(store.root / "stamps")
    return [*(path for path, old in scan.suspects.items() if old), *scan.deleted, *scan.large]


class _Comparison(Scan):
    since_ns = 0

    def _file(self, path: str, status: os.stat_result, old: Entry | None) -> None:
        super()._file(path, status, old)
        if not stamps.is_settled(status, self.since_ns):
            self.suspects[path] = old

    def _check_limits(self) -> None:
        """It reads nothing, and the user's new files must not stop a goal that is under way."""


def _status(folder: disk.Folder, path: str) -> os.stat_result | None:
    try:
        parent, name = folder.place(path)
        return os.lstat(name, dir_fd=parent)
    except OSError:
        return None


def _lstat(path: Path) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return path.lstat()
    return None
