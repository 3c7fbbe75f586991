"""Making a copy's files those of a tree, with times that build tools can trust."""

import contextlib
import os
import stat
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path

from remit.workspaces import disk, layer_marks, snapshots, stamps
from remit.workspaces.manifests import Manifest
from remit.workspaces.scans import Scan
from remit.workspaces.slots import State
from remit.workspaces.store import EMPTY_TREE, Entry, Store, file_of, parents_of

_MAX_GLANCE = 1000  # past this many files, it is as quick to scan the source


def reset(store: Store, copy: disk.Folder, state: State, tree: str, *, users_times: bool = False) -> list[str]:
    """Writes only what differs, and returns those paths.

    With `users_times`, a file that is known to equal the user's gets its time, so that their build isn't redone.
    """
    wanted = {path: new for path, (_, new) in store.differences(state.tree, tree).items()}
    wanted |= {path: store.find(tree, path) for path in set(state.dirty) - wanted.keys()}
    paths = sorted(wanted)
    for path in paths if state.tree != EMPTY_TREE or state.dirty else []:
        if copy.is_folder(path) and not file_of(wanted[path]):
            os.fchmod(copy.at(path), disk.FOLDER_PERMISSIONS)  # what is in it has paths of its own
        else:
            copy.remove(path)
    for path in reversed(paths):
        if wanted[path] is None:
            copy.remove_empty_parents(f"{path}/.")
    known, written = stamps.load(store.root / "stamps") if users_times else set(), []
    with snapshots.opened(store) if known else contextlib.nullcontext() as users:
        for path in paths:
            if entry := file_of(wanted[path]):
                data, modified = (users and _users_own(users, path, entry, known)) or (store.read(entry.blob), None)
                written.append((copy.write(path, entry.mode, data, modified), entry))
    now = stamps.now()
    settled = (stamps.stamp(status, entry) for status, entry in written if stamps.is_settled(status, now))
    stamps.add(copy.root.parent / "stamps", settled)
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
            layer_marks.mark_deleted(name, parent)


def has_room(store: Store, tree: str, path: str) -> bool:
    """Whether no file of the tree is at a path or above it."""
    return not any(store.entry(tree, each) for each in (path, *parents_of(path)))


def newer(copy: disk.Folder, paths: Iterable[str], since_ns: int) -> list[str]:
    """The files that a build tool would take to have been written since a time."""
    return [path for path in paths if (status := copy.status(path)) and status.st_mtime_ns > since_ns - stamps.TICK]


def may_have_built(store: Store, manifest: Manifest, since_ns: int) -> bool:
    """Whether the user's ignored files, other than dependencies, may have changed since a time."""
    waiting = [store.folder / path for path in {*manifest.ignored, *manifest.crowded} - set(manifest.dependencies)]
    for count, path in enumerate(waiting):
        status = _lstat(path)
        if count > _MAX_GLANCE or (status and not stamps.is_settled(status, since_ns)):
            return True
        if status and stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(OSError), os.scandir(path) as found:
                waiting += (
                    path / entry.name for entry in islice(found, _MAX_GLANCE) if len(waiting) <= _MAX_GLANCE + 1
                )
    return False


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


def _users_own(users: disk.Folder, path: str, entry: Entry, known: set[int]) -> tuple[bytes, int] | None:
    """The user's file and its time, if it is known to be this entry. The store is slower, as it checks each hash."""
    try:
        parent, name = users.place(path)
        descriptor = os.open(name, disk.OPEN_FILE, dir_fd=parent)
    except OSError:
        return None
    try:
        status = os.fstat(descriptor)
        if (stamp := stamps.stamp(status, entry)) not in known:
            return None
        data = os.read(descriptor, status.st_size)
        is_whole = len(data) == status.st_size and stamps.stamp(os.fstat(descriptor), entry) == stamp
        return (data, status.st_mtime_ns) if is_whole else None
    finally:
        os.close(descriptor)


def _lstat(path: Path) -> os.stat_result | None:
    with contextlib.suppress(OSError):
        return path.lstat()
    return None
