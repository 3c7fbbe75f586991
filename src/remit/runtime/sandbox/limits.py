"""Stopping a command that uses too much memory, too many processes or too much temporary space.

One thread measures all commands. Resource limits would not do: Node, Go and the JVM reserve far more address space than
they use, root is exempt from the limit on processes, and cgroups are seldom delegated.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from remit.runtime.sandbox import usage
from remit.runtime.sandbox.processes import Child
from remit.settings import Settings
from remit.workspaces.jails.base import SHELL

MB = 1024 * 1024
_THREADS_PER_PROCESS = 16
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_REST = 20  # times as long as measuring took
# A sandbox's /tmp ends with its command, which may fill it between two measurements and say nothing of that.
_RUN_AND_LOOK = """exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); code=$?
[ "$(command -p stat -fc %a /tmp)" != 0 ] || echo "/tmp: No space left on device"; exit $code"""
TELL_IF_FULL = (SHELL, "-c", _RUN_AND_LOOK, "sh")  # goes before a command


def out_of_space(settings: Settings) -> str:
    return f"filled its {settings.sandbox_tmp_mb:,} MB of temporary space. Raise the sandbox_tmp_mb setting."


@dataclass(eq=False)
class _Watch:
    settings: Settings
    child: Child
    root: psutil.Process  # the leader of the command's session
    folders: Sequence[Path]  # its temporary space on disk
    family: list[psutil.Process] = field(default_factory=list)
    _on_disk: int = 0
    _next_walk: float = 0

    def measure(self, census: usage.Census) -> None:
        self.family = census.family(self.root)
        self.stop(self.child.exceeded or self.crowding(len(self.family)) or self._excess())

    def crowding(self, processes: int) -> str | None:
        if processes > (most := self.settings.sandbox_processes):
            return f"had more than {most:,} processes at once. Raise the sandbox_processes setting."
        return None

    def stop(self, excess: str | None) -> None:
        """If there is one. It is what the command did and the remedy, as the rest of a sentence about it."""
        if excess:
            self.child.exceeded = excess
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if self.root.is_running():  # or its id may be another's by now
                    os.killpg(self.root.pid, signal.SIGKILL)
            self.end_strays()

    def end_strays(self) -> None:
        """Only bubblewrap ends the processes that have left the command's group."""
        for process in self.family:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _excess(self) -> str | None:
        most, megabytes = self.settings.sandbox_processes, self.settings.sandbox_memory_mb
        resident, threads = usage.resident_and_threads(self.family)
        if threads > most * _THREADS_PER_PROCESS:
            return f"had more than {most * _THREADS_PER_PROCESS:,} threads. Raise the sandbox_processes setting."
        if resident > megabytes * MB and usage.memory(self.family) > megabytes * MB:
            return f"used more than {megabytes:,} MB of memory. Raise the sandbox_memory_mb setting."
        if self.folders and (began := time.monotonic()) > self._next_walk:
            self._on_disk = usage.in_folders(self.folders)
            self._next_walk = began + (time.monotonic() - began) * _REST
        is_full = self._on_disk + usage.in_own_mounts(self.family) >= self.settings.sandbox_tmp_mb * MB
        return out_of_space(self.settings) if is_full else None


_lock = threading.Lock()
_watches: set[_Watch] = set()
_thread: threading.Thread | None = None


@contextlib.contextmanager
def watched(settings: Settings, child: Child, folders: Sequence[Path] = ()) -> Iterator[None]:
    global _thread
    try:
        watch = _Watch(settings, child, psutil.Process(child.pid), folders)
    except psutil.NoSuchProcess:  # it has ended already
        yield
        return
    with _lock:
        _watches.add(watch)
        if not (_thread and _thread.is_alive()):
            _thread = threading.Thread(target=_measure_all, name="remit-limits", daemon=True)
            _thread.start()
    try:
        yield
    finally:
        with _lock:
            _watches.remove(watch)
        watch.end_strays()


def _measure_all() -> None:
    global _thread
    census, pause = usage.Census(), _SHORTEST_PAUSE
    while True:
        time.sleep(pause)
        with _lock:
            if not (watches := list(_watches)):
                _thread = None
                return
        with contextlib.suppress(OSError):  # such as no free descriptor, which the next round may have
            for sessions in census.update():
                for watch in watches:
                    watch.stop(watch.crowding(sessions[watch.root.pid]))
            began = time.thread_time()
            for watch in watches:
                watch.measure(census)
            pause = min(max((time.thread_time() - began) * _REST, _SHORTEST_PAUSE), _LONGEST_PAUSE)
