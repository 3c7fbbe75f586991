"""What both sandboxes are told, and how they are started."""

import abc
import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

SHELL = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
SYSTEM_PATH = "/usr/bin:/usr/local/bin:/bin"
NOT_STARTED = 126  # as a shell says of a program that it can't execute
# For nameless files that hold secrets. Some builds of Python, such as conda's, have no memfd_create.
_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@dataclass(frozen=True, slots=True)
class Mount:
    path: Path
    # pin: read-only, from a path that agents could swap for a link. anchor: the same, but writable.
    # empty: a new folder. replace: a file of `content`. overlay: `lowers`, with writes going to `source` if it has one.
    # lend: a folder that it can write to, though its writes end with it. Only where the sandbox `lends` that folder.
    kind: Literal["read", "write", "pin", "anchor", "empty", "replace", "overlay", "lend"]
    content: bytes = b""
    source: Path | None = None  # on the host, if that isn't `path`
    lowers: Sequence[Path] = ()
    work: Path | None = None


class Jail(contextlib.ExitStack, abc.ABC):
    """One start of a sandbox. It owns the files that `argv` refers to, so it must outlast the process."""

    name: ClassVar[str]
    moves: ClassVar[bool] = False  # whether it can show a path in another's place

    def __init__(self, tmp_bytes: int | None = None) -> None:
        super().__init__()
        self.fds: list[int] = []
        self.tmp_bytes = tmp_bytes  # the most that an in-memory mount may hold
        self.on_disk: list[Path] = []  # the command's temporary space that isn't in memory
        self.callback(self.close_fds)

    @classmethod
    def lends(cls, folder: Path) -> bool:
        return False

    def close_fds(self) -> None:
        """Once the process has started, it has its own."""
        while self.fds:
            os.close(self.fds.pop())

    @classmethod
    @abc.abstractmethod
    def missing(cls) -> list[str]:
        """The programs that it needs and this machine lacks."""

    @abc.abstractmethod
    def argv(
        self,
        command: Sequence[str],
        mounts: Iterable[Mount],
        cwd: Path,
        env: Mapping[str, str],
        *,
        network: bool,
        port: int | None = None,
    ) -> list[str]:
        """To be started with `fds` and no environment. Of two mounts the later decides, and parents come first.

        `port` stays open on the host's loopback. It is for macOS, where a sandbox has no loopback of its own.
        """

    def exit_code(self, code: int | None) -> int | None:
        """The command's, given the process's."""
        return code

    def _file(self, content: bytes) -> int:
        with tempfile.TemporaryFile(dir=_MEMORY) as file:
            fd = self._keep(os.dup(file.fileno()))
        os.pwrite(fd, content, 0)
        return fd

    def _keep(self, fd: int) -> int:
        self.fds.append(fd)
        return fd


def program(name: str) -> str | None:
    # The system's comes first, since PATH may lead into a folder that agents write to.
    return shutil.which(name, path=SYSTEM_PATH) or shutil.which(name)
