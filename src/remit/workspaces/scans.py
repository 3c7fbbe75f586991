"""Comparing the files on disk with a tree. A scan first only looks, so that it can refuse before it reads any."""

import os
import stat
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from remit.domain.errors import Invalid, TooLarge
from remit.domain.private_files import is_private
from remit.workspaces import disk, ignore, stamps
from remit.workspaces.manifests import Manifest, Scope
from remit.workspaces.store import EMPTY_TREE, FOLDER, LINK, Batch, Entry, Store, file_of, tree_of

MB = 1_000_000


def file_limit(store: Store) -> int:
    """The bytes past which a file is very large."""
    return int(store.settings.snapshot_file_mb * MB)


class Scan:
    """One pass over the user's folder or a copy, under a manifest's rules. What the tree `like` holds is tracked."""

    _like_tracks = True

    def __init__(self, store: Store, manifest: Manifest, folder: disk.Folder, like: str) -> None:
        self.store, self.manifest, self.folder, self.like = store, manifest, folder, like
        self.suspects: dict[str, Entry | None] = {}  # files to read, each with its entry in `like`
        self.deleted: list[str] = []
        self.left_out: list[str] = []  # the topmost ignored paths
        self.private: list[str] = []
        self.special: list[str] = []  # sockets, pipes, whiteouts and Remit's own data
        self.empty: list[str] = []
        self.large: list[str] = []
        self.unreadable: list[str] = []
        self.altered: list[str] = []  # in a copy: what has permissions or hard links that a tree can't record
        self.named: set[str] = set()
        self.files = self.bytes = 0
        self.file_limit = file_limit(store)
        self._hidden = tuple(manifest.hidden)
        self._named_only = False
        self._stamps_file: Path | None = None
        self._known: set[int] = set()
        self._stamps: list[int] = []

    def look(self, stamps_file: Path) -> None:
        self._stamps_file, self._known = stamps_file, stamps.load(stamps_file)
        self._walk(self.folder.at(""), "", self.like, (), False)

    def look_at(self, paths: Collection[str]) -> None:
        """Only these files and folders, ignored or not."""
        self._named_only = True
        self.named = names = {_relative(path) for path in paths}
        if "" in names:
            self._walk(self.folder.at(""), "", self.like, (), False)
            return
        by_folder: dict[str, list[str]] = {}
        for path in sorted(names):
            if not self.manifest.is_hidden(path):
                by_folder.setdefault(path.rpartition("/")[0], []).append(path)
        for folder, inside in by_folder.items():
            olds = self.store.listing(tree_of(self.store.find(self.like, folder)) if folder else self.like)
            for path in inside:
                self._look_at(path, olds.get(path.rpartition("/")[2]))

    def save(self, batch: Batch) -> str:
        """Reads the files that may have changed, and returns the tree."""
        return batch.edited(self.like, self.read(batch))

    def read(self, batch: Batch) -> dict[str, Entry | None]:
        """How the folder differs from `like`."""
        changes: dict[str, Entry | None] = dict.fromkeys(self.deleted)
        for path, old in self.suspects.items():
            if (new := self._read(batch, path, old)) != old:
                changes[path] = new
        if self._stamps_file and (self.suspects or len(self._stamps) != len(self._known)):
            stamps.save(self._stamps_file, self._stamps)
        return changes

    def _look_at(self, path: str, old: Entry | None) -> None:
        try:
            status = self.folder.status(path)
        except PermissionError:
            self._cannot_read(path, old)
            return
        if status is None:
            self._gone(path, old)
        elif stat.S_ISDIR(status.st_mode):
            self._descend(*self.folder.place(path), path, old, (), False)
        else:
            self._file(path, status, old)

    def _walk(self, folder: int, prefix: str, tree: str, scope: Scope, ignored: bool) -> None:
        with os.scandir(folder) as found:
            entries = {entry.name: entry for entry in found}
        if prefix and not (ignored or self._named_only) and self._is_generated(prefix[:-1], entries, tree):
            if not self._holds_tracked(prefix[:-1], tree):
                self._leave_out(prefix[:-1], True)
                return
            ignored = True
        scope, ignored = self._enter(prefix, entries, scope, ignored)
        olds = self.store.listing(tree)
        if prefix and not entries:
            self.empty.append(prefix[:-1])
        for name, entry in entries.items():
            path, old = prefix + name, olds.pop(name, None)
            try:
                if entry.is_dir(follow_symlinks=False):
                    self._subfolder(folder, name, path, old, scope, ignored)
                elif (self._like_tracks and old and old.mode != FOLDER) or self._admits(path, name, scope, ignored):
                    self._file(path, entry.stat(follow_symlinks=False), old)
                else:
                    self._gone(path, old)
            except FileNotFoundError:
                self._gone(path, old)
            except PermissionError:
                self._cannot_read(path, old)
        for name, old in olds.items():
            self._gone(prefix + name, old)
        self._check_limits()

    def _enter(self, prefix: str, names: Collection[str], scope: Scope, ignored: bool) -> tuple[Scope, bool]:
        return self.manifest.scope(prefix, scope), ignored and prefix[:-1] not in self.manifest.nested

    def _is_generated(self, path: str, names: Collection[str], tree: str) -> bool:
        """Whether it is a new virtualenv or build cache, which no rule need name."""
        is_marked = tree == EMPTY_TREE and any(marker in names for marker in ignore.MARKERS)
        return is_marked and not self.manifest.keeps(path)

    def _holds_tracked(self, path: str, tree: str) -> bool:
        return tree != EMPTY_TREE or f"{path}/" in self.manifest.tracked or self.manifest.keeps_below(path)

    def _is_tracked(self, path: str) -> bool:
        return path in self.manifest.tracked

    def _admits(self, path: str, name: str, scope: Scope, ignored: bool) -> bool:
        if self._hidden and f"{path}/".startswith(self._hidden):
            self.special.append(path)
        elif is_private(name):
            self.private.append(path)
        elif self._ignores(scope, path, name, False, ignored) and not self._is_tracked(path):
            self._leave_out(path, False)
        else:
            return True
        return False

    def _ignores(self, scope: Scope, path: str, name: str, is_folder: bool, inside: bool) -> bool:
        if self._named_only:
            return inside or name in ignore.CACHES
        return self.manifest.ignores(scope, path, is_folder, inside)

    def _subfolder(self, parent: int, name: str, path: str, old: Entry | None, scope: Scope, inside: bool) -> None:
        ignored = self._ignores(scope, path, name, True, inside)
        if self._hidden and f"{path}/".startswith(self._hidden):
            self.special.append(path)
        elif name.lower() == ".git":
            self.private.append(path)
        elif is_private(name) or (ignored and not self._holds_tracked(path, tree_of(old))):
            self._leave_out(path, True)  # a folder called .env is usually a virtualenv
        else:
            self._descend(parent, name, path, old, scope, ignored)
            return
        self._gone(path, old)

    def _descend(self, parent: int, name: str, path: str, old: Entry | None, scope: Scope, ignored: bool) -> None:
        if path.count("/") >= disk.MAX_DEPTH:
            self._cannot_read(path, old)
            return
        try:
            folder = self.folder.enter(parent, name)
        except OSError as error:
            (self._gone if error.errno in disk.ABSENT else self._cannot_read)(path, old)
            return
        try:
            if self.folder.owns and stat.S_IMODE(os.fstat(folder).st_mode) != disk.FOLDER_PERMISSIONS:
                self.altered.append(path)
            self._gone(path, file_of(old))
            self._walk(folder, f"{path}/", tree_of(old), scope, ignored)
        finally:
            os.close(folder)

    def _file(self, path: str, status: os.stat_result, old: Entry | None) -> None:
        if old and (stamp := stamps.stamp(status, old)) in self._known and status.st_size <= self.file_limit:
            self._stamps.append(stamp)
        elif disk.mode_of(status) is None:
            self.special.append(path)
            self._gone(path, old)
            return
        elif status.st_size > self.file_limit:
            self._too_large(path, old)
            return
        else:
            if old and old.mode == FOLDER:
                self._gone(path, old)
            self.suspects[path] = file_of(old)
        self.files += 1
        self.bytes += status.st_size

    def _read(self, batch: Batch, path: str, old: Entry | None) -> Entry | None:
        started = stamps.now()
        try:
            status, data = self.folder.read(path, self.file_limit)
        except OSError as error:
            if error.errno in disk.ABSENT:
                return None
            if not isinstance(error, PermissionError):
                raise
            return self._cannot_read(path, old)
        if (mode := disk.mode_of(status)) is None:
            return None
        if data is None:
            return self._too_large(path, old)
        entry = Entry(mode, batch.add(data))
        if self.folder.owns and mode != LINK and (status.st_mode != mode or status.st_nlink > 1):
            self.altered.append(path)
        elif stamps.is_settled(status, started):
            self._stamps.append(stamps.stamp(status, entry))
        return entry

    def _gone(self, path: str, old: Entry | None) -> None:
        if old:
            self.deleted += (
                (each for each, _ in self.store.entries(old.blob, f"{path}/")) if old.mode == FOLDER else [path]
            )

    def _leave_out(self, path: str, is_folder: bool) -> None:
        self.left_out.append(path)

    def _too_large(self, path: str, old: Entry | None) -> Entry | None:
        """It stays as it was in the tree, since it must not look deleted. So does what can't be read."""
        self.large.append(path)
        return old

    def _cannot_read(self, path: str, old: Entry | None) -> Entry | None:
        self.unreadable.append(path)
        return old

    def _check_limits(self) -> None:
        settings = self.store.settings
        if self.files > settings.snapshot_max_files:
            limit = f"{settings.snapshot_max_files:,} files (the setting snapshot_max_files)"
        elif self.bytes > settings.snapshot_max_mb * MB:
            limit = f"{settings.snapshot_max_mb:,} MB (the setting snapshot_max_mb)"
        else:
            return
        raise TooLarge(f"{self.store.folder} holds more than a snapshot can, which is {limit} that git doesn't ignore.")


def _relative(path: str) -> str:
    pure = PurePosixPath(path)
    if pure.is_absolute() or ".." in pure.parts or "\0" in path:
        raise Invalid(f"{path!r} is not a path inside the working folder. Give one that is relative to it.")
    return "/".join(pure.parts)
