"""Bubblewrap's command line."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from remit.domain.errors import Conflict, TooLarge
from remit.runtime.sandbox.mounts import Mount
from remit.workspaces import host

# For nameless files that hold secrets. Some builds of Python, such as conda's, have no memfd_create.
_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
_MAX_ARGUMENTS = 8990  # bubblewrap takes 9,000, with the few that are added below


class Jail(contextlib.ExitStack):
    """One start of bubblewrap. It owns the file descriptors that `argv` refers to."""

    def __init__(self) -> None:
        super().__init__()
        self.fds: list[int] = []

    def argv(
        self, command: Sequence[str], mounts: Iterable[Mount], cwd: Path, env: Mapping[str, str], *, network: bool
    ) -> list[str]:
        self._status = self._file(b"")
        options = [*host.ISOLATION, *(["--share-net"] if network else []), "--json-status-fd", str(self._status)]
        options += [word for mount in mounts for word in self._mount(mount)]
        options += [*host.KERNEL, "--chdir", str(cwd)]
        options += [word for name, value in env.items() for word in ("--setenv", name, value)]
        if len(options) + len(command) > _MAX_ARGUMENTS:
            raise TooLarge(
                "The folder has more ignored folders than the sandbox can show, which is about 1,400. "
                "Remove some, work in a subfolder, or use --in-place."
            )
        # Through a descriptor, since anyone on the machine can read a command line.
        packed = self._file(b"".join(os.fsencode(option) + b"\0" for option in options))
        return [str(host.bubblewrap()), "--args", str(packed), "--", "/bin/sh", "-c", 'exec "$@"', "sh", *command]

    @property
    def command_ended(self) -> bool:
        """If bubblewrap exits without this, the exit code is its own and the command never ran."""
        return b'"exit-code"' in os.pread(self._status, 65536, 0)

    def _mount(self, mount: Mount) -> Iterator[str]:
        source = mount.source or mount.path
        match mount.kind:
            case "read":
                yield from ("--ro-bind-try", str(source))
            case "write":
                yield from ("--bind", str(source))
            case "pin":
                yield from ("--ro-bind-fd", str(self._pin(source)))
            case "anchor":
                yield from ("--bind-fd", str(self._pin(source)))
            case "overlay":
                yield from (word for lower in mount.lowers for word in ("--overlay-src", str(lower)))
                yield from ("--overlay", str(source), str(mount.work)) if mount.source else ["--ro-overlay"]
            case "empty":
                yield "--tmpfs"
            case "replace":
                yield from ("--ro-bind-data", str(self._file(mount.content)))
        yield str(mount.path)

    def _pin(self, path: Path) -> int:
        fd = self._keep(os.open(path, os.O_PATH))
        if Path(f"/proc/self/fd/{fd}").readlink() != path:
            raise Conflict(f"{path} was replaced while the sandbox was being made. Try again.")
        return fd

    def _file(self, content: bytes) -> int:
        with tempfile.TemporaryFile(dir=_MEMORY) as file:
            fd = self._keep(os.dup(file.fileno()))
        os.pwrite(fd, content, 0)
        return fd

    def _keep(self, fd: int) -> int:
        self.callback(os.close, fd)
        self.fds.append(fd)
        return fd
