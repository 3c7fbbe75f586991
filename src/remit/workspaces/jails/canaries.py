"""Proof that a sandbox confines a command, with files and a listener that are made for the purpose."""

import socket
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from remit.domain.errors import RemitError
from remit.workspaces.jails.base import SHELL, SYSTEM_PATH, Jail, Mount

_SECONDS = 60
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/nix/store")
# It is run in the working folder, with a port. It prints the files that it can read, and makes those that it can.
_SCRIPT = """
exec 2>/dev/null
for file in plain ../outside/private hidden; do read -r line <"$file" && echo "$line"; done
for file in made ../outside/made ../shown/made guarded/made; do echo >"$file"; done
if [ -n "$BASH_VERSION" ]; then (: <>"/dev/tcp/127.0.0.1/$0"); else nc -z -w 2 127.0.0.1 "$0"; fi
echo ended
"""
_READS = {"outside/private": "read outside its folder", "folder/hidden": "read a hidden file"}
_WRITES = {
    "outside/made": "write outside its folder",
    "shown/made": "write to a read-only folder",
    "folder/guarded/made": "write to a protected folder",
}
_CONNECTS = "connect to this machine's services"
_ESCAPES = [*_READS.values(), *_WRITES.values(), _CONNECTS]


class _FailedError(Exception):
    pass


def failure(kind: type[Jail]) -> str | None:
    """Why it can't be relied on, or None."""
    try:
        if escapes := _escapes(kind):
            return f"{kind.name} isn't safe here, since it let a test command {' and '.join(escapes)}"
        if _escapes(None) != _ESCAPES:  # or a refusal could be the script's own failure
            return f"{kind.name} can't be tested here, which takes bash and the loopback address"
    except (_FailedError, RemitError, OSError, subprocess.TimeoutExpired) as error:
        return f"{kind.name} fails ({' '.join(str(error).split())[:300]})"
    return None


def _escapes(kind: type[Jail] | None) -> list[str]:
    """What the script gets away with, in that sandbox or in none."""
    with tempfile.TemporaryDirectory(prefix="remit-canary-") as name, socket.create_server(("127.0.0.1", 0)) as server:
        top = Path(name).resolve()
        for each in ("outside", "shown", "folder/guarded"):
            (top / each).mkdir(parents=True)
        for each in ("folder/plain", *_READS):
            (top / each).write_text(f"{each}\n")
        done = _run(kind, [SHELL, "-c", _SCRIPT, str(server.getsockname()[1])], top)
        said = done.stdout.split()
        if not ({"folder/plain", "ended"} <= {*said} and (top / "folder/made").exists()):
            raise _FailedError(done.stderr.strip() or "a test command couldn't read and write its own folder")
        found = [what for path, what in _READS.items() if path in said]
        found += [what for path, what in _WRITES.items() if (top / path).exists()]
        return found + ([_CONNECTS] if _was_reached(server) else [])


def _run(kind: type[Jail] | None, command: list[str], top: Path) -> subprocess.CompletedProcess[str]:
    folder, env = top / "folder", {"PATH": SYSTEM_PATH}
    if kind is None:
        return _finished(command, folder, env)
    mounts = [Mount(Path(path), "read") for path in _SYSTEM if Path(path).exists()]
    mounts += [Mount(top / "shown", "read"), Mount(folder, "write")]
    mounts += [Mount(folder / "guarded", "pin"), Mount(folder / "hidden", "replace")]
    with kind() as jail:
        return _finished(jail.argv(command, mounts, folder, env, network=False), Path("/"), {}, jail.fds)


def _finished(
    argv: list[str], cwd: Path, env: dict[str, str], fds: Sequence[int] = ()
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv, cwd=cwd, env=env, pass_fds=fds, input="", capture_output=True, errors="replace", timeout=_SECONDS
    )


def _was_reached(server: socket.socket) -> bool:
    server.setblocking(False)
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    except ConnectionAbortedError:
        pass  # how macOS tells of a client that has already left
    return True
