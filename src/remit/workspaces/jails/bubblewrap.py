"""Bubblewrap's command line."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from remit.domain.errors import Conflict, TooLarge
from remit.workspaces.jails.base import NOT_STARTED, Jail, Mount, program

# No --new-session: the process already has a session without a terminal, and must stay in the group that is killed.
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--clearenv")
KERNEL = ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev")
_MAX_ARGUMENTS = 8990  # bubblewrap takes 9,000, with the few that are added below


@cache
def path() -> str | None:
    return program("bwrap")


@cache
def can(*mounts: str) -> bool:
    """Whether this version, on this machine, can make those mounts."""
    argv = [str(path()), *ISOLATION, "--ro-bind", "/", "/", *mounts, *KERNEL, "--", "/bin/sh", "-c", ":"]
    try:
        return subprocess.run(argv, env={}, input=b"", capture_output=True, timeout=60).returncode == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


class Bubblewrap(Jail):
    name, moves = "bubblewrap", True

    @classmethod
    def lends(cls, folder: Path) -> bool:
        return can("--overlay-src", str(folder), "--tmp-overlay", "/tmp")

    @classmethod
    def missing(cls) -> list[str]:
        return [] if path() else [cls.name]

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
        reported = self._file(b"")
        self._status = os.dup(reported)
        self.callback(os.close, self._status)
        options = [*ISOLATION, *(["--share-net"] if network else []), "--json-status-fd", str(reported)]
        options += [word for mount in mounts for word in self._mount(mount)]
        options += [*KERNEL, *self._mount(Mount(Path("/dev/shm"), "empty")), "--chdir", str(cwd)]
        options += [word for name, value in env.items() for word in ("--setenv", name, value)]
        if len(options) + len(command) > _MAX_ARGUMENTS:
            raise TooLarge(
                "The folder has more ignored folders than the sandbox can show, which is about 1,400. "
                "Remove some, work in a subfolder, or use --in-place."
            )
        # Through a descriptor, since anyone on the machine can read a command line.
        packed = self._file(b"".join(os.fsencode(option) + b"\0" for option in options))
        return [str(path()), "--args", str(packed), "--", "/bin/sh", "-c", 'exec "$@"', "sh", *command]

    def exit_code(self, code: int | None) -> int | None:
        # If bubblewrap exits without this, the exit code is its own and the command never ran.
        return NOT_STARTED if code == 1 and b'"exit-code"' not in os.pread(self._status, 65536, 0) else code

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
            case "lend":
                yield from ("--overlay-src", str(source), "--tmp-overlay")
            case "empty":
                if self.tmp_bytes and can("--size", "4096", "--tmpfs", "/tmp"):  # since 0.7
                    yield from ("--size", str(self.tmp_bytes))
                yield "--tmpfs"
            case "replace":
                yield from ("--ro-bind-data", str(self._file(mount.content)))
        yield str(mount.path)

    def _pin(self, source: Path) -> int:
        fd = self._keep(os.open(source, os.O_PATH))
        if Path(f"/proc/self/fd/{fd}").readlink() != source:
            raise Conflict(f"{source} was replaced while the sandbox was being made. Try again.")
        return fd
