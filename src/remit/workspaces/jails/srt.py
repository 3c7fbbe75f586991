"""srt, from Anthropic's sandbox-runtime. It drives Seatbelt on macOS, and bubblewrap on Linux.

It allows and denies paths where they are. It can't show one in another's place, so it can't show a private copy.
"""

import base64
import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from remit.domain.errors import Invalid
from remit.workspaces import disk
from remit.workspaces.jails import srt_git, srt_paths
from remit.workspaces.jails.base import SHELL, SYSTEM_PATH, Jail, Mount, program

PACKAGE = "@anthropic-ai/sandbox-runtime"
VERSION = "0.0.78"  # the one that is tested
MACOS = sys.platform == "darwin"
_DRIVER = Path(__file__).with_suffix(".mjs")
_ENTRY = ("/bin/sh", "-c", 'eval "$(command -p cat <&3)"')
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Node runs this before the script that it was given.
_TELL_PATHS = "import fs from 'fs'; fs.writeSync(1,JSON.stringify([process.argv[1],process.execPath]));process.exit()"


@cache
def _programs() -> dict[str, Path | None]:
    """Found once, so that nothing which a command puts on PATH can take their place."""
    found = {name: shutil.which(name) for name in ("srt", "node")}
    found |= _behind_shims(found["srt"]) if found["srt"] else {}
    found |= {} if MACOS else {"bubblewrap": program("bwrap"), "socat": program("socat"), "ripgrep": program("rg")}
    return {name: Path(path).resolve() if path else None for name, path in found.items()}


def _behind_shims(srt: str) -> dict[str, str]:
    """What `srt` really starts. With pnpm, Volta, asdf or mise, the programs on PATH only stand in for those."""
    env = {**os.environ, "NODE_OPTIONS": f"--import=data:text/javascript,{quote(_TELL_PATHS)}"}
    with contextlib.suppress(OSError, ValueError, TypeError, subprocess.TimeoutExpired):
        done = subprocess.run([srt], cwd="/", env=env, input=b"", capture_output=True, timeout=30)
        return dict(zip(("srt", "node"), json.loads(done.stdout), strict=True))
    return {}


def _library() -> Path:
    library = Path(str(_programs()["srt"])).with_name("index.js")
    if not library.is_file():
        raise Invalid(f"{_programs()['srt']} isn't the program that npm installs with {PACKAGE}")
    return library


class Srt(Jail):
    name = "srt"

    @classmethod
    def missing(cls) -> list[str]:
        return [name for name, path in _programs().items() if path is None]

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
        library, programs = _library(), _programs()
        # Not under TMPDIR, which on a Mac leaves too few characters for a socket's path.
        own = Path(tempfile.mkdtemp(prefix="remit-", dir="/tmp")).resolve()
        self.callback(disk.remove, own)
        control, temporary, homes = own / "srt", own / "tmp", own / "for"
        for each in (control, temporary, homes):
            each.mkdir()
        mounts = [*mounts, Mount(control, "read"), Mount(temporary, "write"), Mount(homes, "write")]
        self.on_disk += (temporary, homes)
        # These run outside the sandbox the next time.
        packages = next((each for each in reversed(library.parents) if each.name == "node_modules"), library.parent)
        trusted = [packages, _DRIVER.parent, *filter(None, programs.values())]
        rules = srt_paths.Rules((Mount(each.source or each.path, each.kind) for each in mounts), trusted, macos=MACOS)
        reach = _way_out() if network else "none"
        env = {**env, **dict(_stand_ins(homes, env, mounts, rules)), "TMPDIR": str(temporary)}
        env |= srt_git.wrap(control, mounts, cwd, env)
        request = {
            "library": library.as_uri(),
            "control": str(control),
            "config": _config(rules, network=network, port=port),
            "network": reach,
            "shell": SHELL,
            # srt sets variables that lead to its proxy.
            "entry": shlex.join(_ENTRY if reach == "proxy" else ("/usr/bin/env", "-i", *_ENTRY)),
            "script": base64.b64encode(os.fsencode("\n".join(_script(command, cwd, env, rules)))).decode(),
        }
        packed = self._file(json.dumps(request).encode())
        return ["/usr/bin/env", f"PATH={SYSTEM_PATH}", str(programs["node"]), str(_DRIVER), str(packed)]


def _way_out() -> str:
    """On macOS, srt's open network would include every Unix socket, such as Docker's. Its proxy includes none."""
    return "proxy" if MACOS else "direct"


def _config(rules: srt_paths.Rules, *, network: bool, port: int | None) -> dict[str, Any]:
    reach: dict[str, Any] = {"allowedDomains": [], "deniedDomains": []}
    config: dict[str, Any] = {"filesystem": rules.filesystem(), "network": reach}
    if MACOS:
        # A server on the loopback can't be allowed without the host's own servers there.
        reach |= {"allowLocalBinding": network, "allowUnixSockets": [str(path) for path in rules.writable]}
        reach |= {"httpProxyPort": port, "socksProxyPort": port} if port and not network else {}
        return config
    reach["allowAllUnixSockets"] = True  # only those in the folders that it sees
    bwrap, socat, ripgrep = (str(_programs()[name]) for name in ("bubblewrap", "socat", "ripgrep"))
    return config | {"bwrapPath": bwrap, "socatPath": socat, "ripgrep": {"command": ripgrep}}


def _stand_ins(
    homes: Path, env: Mapping[str, str], mounts: Sequence[Mount], rules: srt_paths.Rules
) -> Iterator[tuple[str, str]]:
    """A home or a cache that is denied makes tools fail. Its variable gets a new folder, with links to what shows."""
    empty = {str(each.path) for each in mounts if each.kind == "empty" and not rules.shows(each.path)}
    moved = {each.path: each.source for each in mounts if each.source}
    links = {path: path for path in rules.shown if path not in moved.values()} | moved
    texts = {each.path: each.content for each in mounts if each.kind == "replace" and not rules.shows(each.path.parent)}
    for name in (name for name in env if env[name] in empty and _VARIABLE.fullmatch(name)):
        (top := homes / name.lower()).mkdir(exist_ok=True)
        for path in (path for path in (*links, *texts) if path.is_relative_to(env[name])):
            place = top / path.relative_to(env[name])
            if not any(each.is_symlink() for each in (place, *place.parents)):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(links[path]) if path in links else place.write_bytes(texts[path])
        yield name, str(top)


def _script(command: Sequence[str], cwd: Path, env: Mapping[str, str], rules: srt_paths.Rules) -> Iterator[str]:
    """It runs inside. Outside, the command's PATH or LD_PRELOAD would act on the programs that make the sandbox."""
    for link, target in rules.lost_links():
        place, made = shlex.quote(str(link.parent)), shlex.join([str(target), str(link)])
        yield f"[ -e {shlex.quote(str(link))} ] || {{ command -p mkdir -p {place}; command -p ln -s {made}; }} 2>&-"
    yield f"cd {shlex.quote(str(cwd))} || exit"
    yield "unset OLDPWD; echo >&3; exec 3>&-"
    yield from (f"export {name}={shlex.quote(value)}" for name, value in env.items() if _VARIABLE.fullmatch(name))
    yield f"exec {shlex.join(command)}"
