"""Reading and writing below a folder without following links, which an agent may have planted."""

import contextlib
import errno
import os
import stat
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from remit.workspaces.store import EXECUTABLE, FILE, LINK, parents_of

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
OPEN_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # opening a pipe would block
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)
MAX_DEPTH = 120
FOLDER_PERMISSIONS = 0o755


def mode_of(status: os.stat_result) -> int | None:
    """Git's mode for a file or link. Sockets, pipes and an overlay's whiteouts have none."""
    if stat.S_ISREG(status.st_mode):
        return EXECUTABLE if status.st_mode & stat.S_IXUSR else FILE
    return LINK if stat.S_ISLNK(status.st_mode) else None


class Folder:
    """An open folder. It keeps the way to the last path open, so work through paths in order.

    In one that Remit `owns`, permissions that stand in the way are put right.
    """

    def __init__(self, root: Path, *, owns: bool = False) -> None:
        self.root, self.owns = root, owns
        self._names: list[str] = []
        self._open = [self.enter(None, str(root))]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._open:
            os.close(self._open.pop())

    def enter(self, parent: int | None, name: str) -> int:
        if self.owns:
            mode = os.lstat(name, dir_fd=parent).st_mode
            if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
                os.chmod(name, stat.S_IMODE(mode) | 0o700, dir_fd=parent)
        return os.open(name, OPEN_FOLDER, dir_fd=parent)

    def at(self, folder: str, *, make: bool = False) -> int:
        """A folder's descriptor, good until the next call. With `make`, whatever is in its way is replaced."""
        names = folder.split("/") if folder else []
        while self._names != names[: len(self._names)]:
            self._names.pop()
            os.close(self._open.pop())
        for name in names[len(self._names) :]:
            parent = self._open[-1]
            try:
                self._open.append(self.enter(parent, name))
            except OSError as error:
                if not make or error.errno not in ABSENT:
                    raise
                if error.errno != errno.ENOENT:
                    os.unlink(name, dir_fd=parent)
                os.mkdir(name, dir_fd=parent)
                self._open.append(self.enter(parent, name))
                os.fchmod(self._open[-1], FOLDER_PERMISSIONS)
            self._names.append(name)
        return self._open[-1]

    def place(self, path: str, *, make: bool = False) -> tuple[int, str]:
        folder, _, name = path.rpartition("/")
        return self.at(folder, make=make), name

    def status(self, path: str) -> os.stat_result | None:
        with unless_absent():
            parent, name = self.place(path)
            return os.lstat(name, dir_fd=parent)
        return None

    def is_folder(self, path: str) -> bool:
        status = self.status(path)
        return status is not None and stat.S_ISDIR(status.st_mode)

    def read(self, path: str, limit: int) -> tuple[os.stat_result, bytes | None]:
        """A file's bytes or a link's target, with its status from before. No bytes past the limit, or for a pipe."""
        parent, name = self.place(path)
        status = os.lstat(name, dir_fd=parent)
        if stat.S_ISLNK(status.st_mode):
            return status, os.readlink(os.fsencode(name), dir_fd=parent)
        if not stat.S_ISREG(status.st_mode) or status.st_size > limit:
            return status, None
        if self.owns and not status.st_mode & stat.S_IRUSR:
            os.chmod(name, stat.S_IMODE(status.st_mode) | stat.S_IRUSR, dir_fd=parent)
        with os.fdopen(os.open(name, OPEN_FILE, dir_fd=parent), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            return status, file.readall() if stat.S_ISREG(status.st_mode) and status.st_size <= limit else None

    def write(self, path: str, mode: int, data: bytes, modified_ns: int | None = None) -> os.stat_result:
        """Makes a new file or link in place of whatever is there."""
        parent, name = self.place(path, make=True)
        try:
            if mode == LINK:
                os.symlink(data, name, dir_fd=parent)
                return os.lstat(name, dir_fd=parent)
            descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
        except FileExistsError:
            remove(name, parent)
            return self.write(path, mode, data, modified_ns)
        try:
            rest = memoryview(data)
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            os.fchmod(descriptor, stat.S_IMODE(mode))
            if modified_ns is not None:
                os.utime(descriptor, ns=(modified_ns, modified_ns))
            return os.fstat(descriptor)
        finally:
            os.close(descriptor)

    def touch(self, path: str) -> None:
        with unless_absent():
            parent, name = self.place(path)
            os.utime(name, dir_fd=parent, follow_symlinks=False)

    def remove(self, path: str) -> None:
        with unless_absent():
            parent, name = self.place(path)
            remove(name, parent)

    def remove_empty_parents(self, path: str) -> None:
        for folder in parents_of(path):
            try:
                parent, name = self.place(folder)
                os.rmdir(name, dir_fd=parent)
            except OSError as error:
                if error.errno not in ABSENT:
                    return

    def move(self, path: str, target: "Folder") -> None:
        """Moves something, if it is there, to the same path in another folder."""
        if self.is_folder(path):
            self.at(path)  # moving a folder takes the permission to write in it
        if self.status(path):
            target.remove(path)
            (parent, name), (new_parent, _) = self.place(path), target.place(path, make=True)
            os.rename(name, name, src_dir_fd=parent, dst_dir_fd=new_parent)


@contextlib.contextmanager
def unless_absent() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in ABSENT:
            raise


def remove(name: str | Path, parent: int | None = None) -> None:
    """Removes a file, or a folder with all in it, whatever its permissions and depth."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
            return
        with _unlocked(name, parent) as top:
            while _empty(top, top, 0):
                pass
        os.rmdir(name, dir_fd=parent)


@contextlib.contextmanager
def _unlocked(name: str | Path, parent: int | None) -> Iterator[int]:
    os.chmod(name, 0o700, dir_fd=parent)
    descriptor = os.open(name, OPEN_FOLDER, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _empty(folder: int, top: int, depth: int) -> bool:
    """What lies too deep is moved to the top. Returns whether there was any, which takes another pass."""
    moved = False
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(FileNotFoundError):
            if not entry.is_dir(follow_symlinks=False):
                os.unlink(entry.name, dir_fd=folder)
                continue
            with _unlocked(entry.name, folder) as inner:
                if depth == MAX_DEPTH:
                    os.rename(entry.name, uuid.uuid4().hex, src_dir_fd=folder, dst_dir_fd=top)
                    moved = True
                    continue
                moved |= _empty(inner, top, depth + 1)
            os.rmdir(entry.name, dir_fd=folder)
    return moved


def copy_extended_attributes(source: int | Path, draft: int) -> None:
    """Such as an ACL. The draft loses any others, as those that it got from its folder."""
    if sys.platform == "linux":  # only Linux has the calls
        kept = set(os.listxattr(source)) - {"security.capability"}  # that was granted to other bytes
        for key in set(os.listxattr(draft)) - kept:
            os.removexattr(draft, key)
        for key in kept:
            os.setxattr(draft, key, os.getxattr(source, key))


def replace_file(path: Path, data: bytes) -> None:
    """Readers see the old bytes or the new. It isn't synced."""
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    temporary.write_bytes(data)
    temporary.replace(path)
