"""Replacing single files in the user's folder, keeping what a tree doesn't record of them. No link is followed."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from remit.workspaces import disk, objects
from remit.workspaces.disk import unless_absent
from remit.workspaces.scans import file_limit
from remit.workspaces.store import EXECUTABLE, LINK, Entry, Store, parents_of


class Changed(Exception):
    """The file is no longer what it was a moment ago."""


class Access(NamedTuple):
    permissions: int
    user: int
    group: int

    @classmethod
    def of(cls, found: os.stat_result) -> "Access":
        return cls(stat.S_IMODE(found.st_mode), found.st_uid, found.st_gid)


class UserFiles(disk.Folder):
    """`draft` is the name that a file has until it is whole. `closed` is as in a manifest."""

    def __init__(self, store: Store, draft: str = "", closed: Mapping[str, list[int]] | None = None) -> None:
        super().__init__(store.folder)
        self._store, self._draft, self.closed = store, draft, dict(closed or {})
        self.file_limit = file_limit(store)

    def entry(
        self, path: str, add: Callable[[bytes], str] = lambda data: objects.id_of(data, objects.BLOB)
    ) -> Entry | None:
        """The file or link that is there, if any. `add` may store its bytes. A very large one has no blob."""
        with unless_absent():
            status, data = self.read(path, self.file_limit)
            if mode := disk.mode_of(status):
                return Entry(mode, "" if data is None else add(data))
        return None

    def below(self, folder: str) -> Iterator[str]:
        """All that a folder holds, other than folders."""
        for name in os.listdir(self.at(folder)):  # noqa: PTH208 (a descriptor)
            path = f"{folder}/{name}"
            yield from self.below(path) if self.is_folder(path) else [path]

    def replace(
        self,
        path: str,
        old: Entry | None,
        new: Entry | None,
        access: Access | None,
        ready: Callable[[], object] = lambda: None,
    ) -> None:
        """Put `new` in the place of `old`, in one step. Raises `Changed` if `old` isn't what is there.

        `ready` is called once the draft is whole.
        """
        try:
            if new:
                self._make_parents(path)
                self._write_draft(*self.place(path), new, access)
            ready()
            if self.entry(path) != old:
                raise Changed(path)
            parent, name = self.place(path)
            if new is None:
                os.unlink(name, dir_fd=parent)
                return
            if old is None:
                _remove_empty_tree(parent, name)
            os.rename(self._draft, name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from None

    def is_draft(self, path: str, entry: Entry | None) -> bool:
        """Whether these bytes are waiting to be renamed to the path."""
        found = self.entry(self._draft_of(path))
        return bool(found and entry and found.blob == entry.blob)

    def _draft_of(self, path: str) -> str:
        return f"{path.rpartition('/')[0]}/{self._draft}".lstrip("/")

    def remove_drafts(self, paths: Iterable[str]) -> None:
        for draft in set(map(self._draft_of, paths)):
            if self.status(draft):
                self.remove(draft)

    def remove_if_empty(self, folders: Iterable[str]) -> None:
        for path in sorted(set(folders), reverse=True):
            with contextlib.suppress(OSError):
                parent, name = self.place(path)
                os.rmdir(name, dir_fd=parent)

    def sync(self, paths: Iterable[str]) -> None:
        """Wait until these names are on the disk."""
        for folder in sorted({"", *(above for path in paths for above in parents_of(path))}):
            with unless_absent():
                os.fsync(self.at(folder))

    def _make_parents(self, path: str) -> None:
        for folder in reversed(list(parents_of(path))):
            if self.status(folder) is None:
                parent, name = self.place(folder)
                access = Access(*known) if (known := self.closed.get(f"{folder}/")) else None
                os.mkdir(name, 0o700 if access else 0o777, dir_fd=parent)
                _give(parent, name, access)

    def _write_draft(self, parent: int, name: str, new: Entry, access: Access | None) -> None:
        data, executable = self._store.read(new.blob), new.mode == EXECUTABLE
        if new.mode == LINK:
            os.symlink(data, self._draft, dir_fd=parent)
            _give(parent, self._draft, access)
            return
        permissions = 0o600 if access else 0o777 if executable else 0o666
        with open(self._draft, "xb", opener=lambda at, flags: os.open(at, flags, permissions, dir_fd=parent)) as file:
            file.write(data)
            file.flush()
            _give(parent, self._draft, access)
            if access:
                _copy_extended_attributes(parent, name, file.fileno())
                os.fchmod(file.fileno(), _with_execute(access.permissions, executable))
            os.fsync(file.fileno())


def _with_execute(permissions: int, executable: bool) -> int:
    if bool(permissions & stat.S_IXUSR) == executable:
        return permissions
    return permissions | stat.S_IXUSR | (permissions & 0o044) >> 2 if executable else permissions & ~0o111


def _give(parent: int, name: str, access: Access | None) -> None:
    """As far as this process may. What root adds to another user's folder becomes that user's."""
    if access or os.geteuid() == 0:
        _, user, group = access or Access.of(os.fstat(parent))
        for owner in ((-1, group), (user, -1)):
            with contextlib.suppress(OSError):
                os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)


def _copy_extended_attributes(parent: int, name: str, draft: int) -> None:
    """Not every file system has them, and there may be no file to take them from."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.callback(os.close, old := os.open(name, disk.OPEN_FILE, dir_fd=parent))
        disk.copy_extended_attributes(old, draft)


def _remove_empty_tree(parent: int, name: str) -> None:
    """Make way for a file where a folder was. It fails if anything but folders is left there."""
    with unless_absent(), contextlib.ExitStack() as stack:
        stack.callback(os.close, folder := os.open(name, disk.OPEN_FOLDER, dir_fd=parent))
        for each in os.listdir(folder):  # noqa: PTH208 (a descriptor)
            _remove_empty_tree(folder, each)
        os.rmdir(name, dir_fd=parent)
