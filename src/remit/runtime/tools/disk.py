"""Reading and replacing a file's bytes."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from remit import inputs
from remit.domain import drafts
from remit.domain.errors import Forbidden, Invalid, TooLarge
from remit.runtime.sandbox.paths import Workspace
from remit.workspaces.disk import copy_extended_attributes

MAX_FILE_BYTES = inputs.MAX_AGENT_FILE_BYTES
BOM = "\ufeff"


@contextlib.contextmanager
def explaining(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Invalid(f"There is no file or folder named {name}.") from None
    except OSError as error:
        raise Invalid(f"{name}: {error.strerror}.") from None


def read(path: Path, name: str) -> bytes:
    with explaining(name):
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            raise Invalid(f"{name} is a {'folder' if stat.S_ISDIR(found.st_mode) else 'device or pipe'}, not a file.")
        if found.st_size > MAX_FILE_BYTES:
            raise TooLarge(f"{name} is over {MAX_FILE_BYTES // 10**6} MB, the most that the file tools take.")
        return path.read_bytes()


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:8000] or is_utf16(data)


def is_utf16(data: bytes) -> bool:
    return data.startswith((b"\xff\xfe", b"\xfe\xff"))


def is_utf8(data: bytes) -> bool:
    return data.isascii() or data.decode(errors="replace").encode() == data


def decode(data: bytes, name: str, errors: str = "strict") -> str:
    """The text, without a byte order mark."""
    with contextlib.suppress(UnicodeDecodeError):
        if not is_binary(data):
            return data.decode("utf-8-sig", errors)
    raise Invalid(f"{name} is not UTF-8 text. Save it as UTF-8 if it is text.")


def check_not_read_only(path: Path, name: str) -> None:
    if not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # a rename wouldn't ask
        raise Forbidden(f"{name} is read-only, and can't be changed.")


def replace(workspace: Workspace, path: Path, data: bytes) -> str:
    """Put the bytes on disk, keeping all else about the file. Returns what the model must be told, if anything."""
    name = workspace.name(path)
    with explaining(name):
        if path.exists():
            check_not_read_only(path, name)
        path = workspace.view.take_over(workspace.folder / name)
        draft = path.with_name(drafts.new_name())
        before = path.stat() if path.exists() else None
        linked = before is not None and before.st_nlink > 1
        if linked and workspace.hard_links(path):
            _overwrite(path, data)
            return " Its hard links changed with it."
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(draft, "xb", opener=lambda at, flags: os.open(at, flags, 0o600 if before else 0o666)) as file:
                file.write(data)
                file.flush()
                alike = before is None or _copy_attributes(path, before, file.fileno())
                os.fsync(file.fileno())
            if alike:
                draft.replace(path)
            elif linked:
                raise Forbidden(f"{name} can't be changed without losing its owner or changing its hard links.")
            else:
                _overwrite(path, data)
        finally:
            draft.unlink(missing_ok=True)
    return " It was a hard link to a file that you can't change, which keeps the old content." if linked else ""


def _copy_attributes(path: Path, before: os.stat_result, draft: int) -> bool:
    """Whether the draft could be given the file's owner, extended attributes and mode."""
    try:
        os.fchown(draft, before.st_uid, before.st_gid)
        copy_extended_attributes(path, draft)
        os.fchmod(draft, stat.S_IMODE(before.st_mode))
    except OSError:
        return False
    return True


def _overwrite(path: Path, data: bytes) -> None:
    """In the same inode. The file grows first, so that a full disk stops the write before any old byte is lost."""
    with path.open("r+b") as file:
        size = file.seek(0, os.SEEK_END)
        try:
            with path.open("ab") as end:
                end.write(data[size:])
        except OSError:
            file.truncate(size)
            raise
        file.seek(0)
        file.write(data[:size])
        file.truncate(len(data))
        file.flush()
        os.fsync(file.fileno())
