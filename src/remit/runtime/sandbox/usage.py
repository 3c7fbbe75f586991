"""Measuring what a command uses, from outside it. That needs no privileges, and counts only memory that is in use."""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import psutil

_OWN_MEMORY = re.compile(rb"(?m)^(?:Pss_Anon|Pss_Shmem|SwapPss): +(\d+) kB")
_IN_MEMORY = re.compile(rb"(?m)^\d+ \d+ (\d+):(\d+) \S+ (\S+) .* - (?:tmpfs|ramfs) ")
_BETWEEN_COUNTS = 32
_FILE_BYTES = 1024  # about what an empty file costs


class Census:
    """Who started whom on this machine. A process is asked once, so it is remembered after its parent has gone."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[psutil.Process, frozenset[psutil.Process]]] = {}

    def update(self) -> Iterator[Counter[int]]:
        """As it goes, it tells how many processes each session has. A fork loop leaves little time for more."""
        alive = psutil.pids()
        self._known = {pid: self._known[pid] for pid in alive if pid in self._known}
        for index, pid in enumerate([pid for pid in alive if pid not in self._known]):
            if index % _BETWEEN_COUNTS == 0:
                yield Counter(map(_session, psutil.pids()))
            self._forebears(pid)

    def family(self, root: psutil.Process) -> list[psutil.Process]:
        return [process for process, forebears in self._known.values() if root in forebears]

    def _forebears(self, pid: int) -> frozenset[psutil.Process]:
        """Itself, its parent and the leader of its session, with theirs."""
        if pid not in self._known:
            try:
                process = psutil.Process(pid)
                above = {process.ppid(), os.getsid(pid)} - {0, 1, pid}
            except (psutil.Error, OSError):
                return frozenset()
            self._known[pid] = process, frozenset([process]).union(*map(self._forebears, above))
        return self._known[pid][1]


def _session(pid: int) -> int:
    try:
        return os.getsid(pid)
    except OSError:
        return 0


def resident_and_threads(family: Iterable[psutil.Process]) -> tuple[int, int]:
    """Quick to tell, but memory that processes share is counted for each of them."""
    resident = threads = 0
    for process in family:
        with contextlib.suppress(psutil.Error):
            resident += process.memory_info().rss
            threads += process.num_threads()
    return resident, threads


def memory(family: Iterable[psutil.Process]) -> int:
    """On Linux, what is shared counts once, and files that are only mapped don't count."""
    total = 0
    for process in family:
        sizes = _OWN_MEMORY.findall(_proc(f"{process.pid}/smaps_rollup"))
        total += sum(map(int, sizes)) * 1024 if len(sizes) > 1 else resident_and_threads([process])[0]
    return total


def in_own_mounts(family: Iterable[psutil.Process]) -> int:
    """The bytes in the in-memory file systems that only these processes have. Only Linux has any."""
    views: dict[Path, int] = {}
    for process in family:
        with contextlib.suppress(OSError):
            views.setdefault(Path(f"/proc/{process.pid}/ns/mnt").readlink(), process.pid)
    hosts = Path("/proc/self/mountinfo").read_bytes() if views else b""
    used = {device: 0 for device, _ in _memory_mounts(hosts)}
    for pid in views.values():
        for device, path in _memory_mounts(_proc(f"{pid}/mountinfo")):
            if device not in used and (size := _used(f"/proc/{pid}/root{path}", device)) is not None:
                used[device] = size
    return sum(used.values())


def _used(path: str, device: int) -> int | None:
    """Through one descriptor, since the path leads to the host's disk at times while the sandbox is being made."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as exits:
        exits.callback(os.close, fd := os.open(path, os.O_RDONLY | os.O_DIRECTORY))
        if os.fstat(fd).st_dev == device:
            disk = os.fstatvfs(fd)
            return (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (disk.f_files - disk.f_ffree) * _FILE_BYTES
    return None


def in_folders(folders: Iterable[Path]) -> int:
    total = 0
    for folder, inner, files in (each for top in folders for each in os.walk(top)):
        for name in (*inner, *files):
            with contextlib.suppress(OSError):
                total += max(os.lstat(f"{folder}/{name}").st_blocks * 512, _FILE_BYTES)
    return total


def _memory_mounts(listing: bytes) -> Iterator[tuple[int, str]]:
    for major, minor, escaped in _IN_MEMORY.findall(listing):
        path = re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), escaped)
        yield os.makedev(int(major), int(minor)), os.fsdecode(path)


def _proc(name: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path("/proc", name).read_bytes()
    return b""
