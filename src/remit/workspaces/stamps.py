"""A record of which files were seen to hold which blobs, so that a scan reads only those that changed."""

import contextlib
import os
import time
from array import array
from collections.abc import Iterable
from pathlib import Path

from remit.workspaces import disk
from remit.workspaces.store import Entry

_ANY = Entry(0, "0")
_SECOND = 1_000_000_000
TICK = _SECOND // 50  # longer than the step of the clock that stamps files


def stamp(status: os.stat_result, entry: Entry = _ANY) -> int:
    """Any write changes it, since nobody can set a file's ctime. So an old record is never wrong, only of less use."""
    mode, blob = entry
    times = status.st_mtime_ns, status.st_ctime_ns
    return hash((status.st_ino, status.st_mode, status.st_size, times, mode, int(blob[:15], 16)))


def is_settled(status: os.stat_result, now_ns: int) -> bool:
    """Whether a write after that time would get another ctime. Some file systems count in steps of two seconds."""
    return status.st_ctime_ns + (TICK if status.st_ctime_ns % _SECOND else 2 * _SECOND + TICK) < now_ns


def now() -> int:
    return time.time_ns()


def load(file: Path) -> set[int]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return set(array("q", file.read_bytes()))
    return set()


def save(file: Path, stamps: Iterable[int]) -> None:
    disk.replace_file(file, array("q", stamps).tobytes())


def add(file: Path, stamps: Iterable[int]) -> None:
    with file.open("ab") as opened:
        opened.write(array("q", stamps).tobytes())
