"""Marks in a layer that keep what is below it from showing.

On Linux they are an overlay's own. macOS has no overlays, so only Remit reads them there, and named pipes serve.
"""

import contextlib
import os
import stat
import sys
from pathlib import Path

_OPAQUE = "user.overlay.opaque"


def mark_deleted(name: str | Path, parent: int | None = None) -> None:
    if sys.platform == "linux":
        os.mknod(name, stat.S_IFCHR, dir_fd=parent)
    else:
        os.mkfifo(name, dir_fd=parent)


def is_deletion(status: os.stat_result) -> bool:
    if sys.platform == "linux":
        return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0
    return stat.S_ISFIFO(status.st_mode)


def mark_opaque(folder: Path | int) -> None:
    """Such a folder hides its namesakes."""
    if sys.platform == "linux":
        os.setxattr(folder, _OPAQUE, b"y")
    else:
        mark_deleted(*_inside(folder))


def is_opaque(folder: Path | int) -> bool:
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.getxattr(folder, _OPAQUE) == b"y"
        name, parent = _inside(folder)
        return is_deletion(os.lstat(name, dir_fd=parent))
    return False


def _inside(folder: Path | int) -> tuple[str | Path, int | None]:
    return (_OPAQUE, folder) if isinstance(folder, int) else (folder / _OPAQUE, None)
