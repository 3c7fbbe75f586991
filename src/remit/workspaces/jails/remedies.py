"""What to do about a sandbox that doesn't work, on each kind of host."""

import contextlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from remit.workspaces.jails import bubblewrap, srt
from remit.workspaces.jails.base import Jail

PROFILE = "remit-bwrap"
_INSTALLERS = {
    "debian": "sudo apt-get install",
    "ubuntu": "sudo apt-get install",
    "fedora": "sudo dnf install",
    "rhel": "sudo dnf install",
    "arch": "sudo pacman -S",
    "suse": "sudo zypper install",
    "alpine": "sudo apk add",
}
_SWITCHES = {"kernel.unprivileged_userns_clone": 1, "user.max_user_namespaces": 15000}  # 0 turns namespaces off
_APPARMOR_SYMPTOMS = re.compile(r"uid map: Permission denied|RTM_NEWADDR")
_NAMESPACE_SYMPTOMS = re.compile(r"(?i)namespace|not permitted|permission denied")
_INSTALL_SRT = f"npm install --global {srt.PACKAGE}@{srt.VERSION}"
_ROOT = Path("/")


def remedy(kind: type[Jail], failure: str) -> str:
    """Each command is on a line of its own, to be pasted."""
    steps = _on_macos(kind) if sys.platform == "darwin" else _on_linux(kind, failure)
    return "\n".join(steps) or f"Install {kind.name} again, and check that Remit isn't itself inside a sandbox."


def apparmor_commands(program: str = "/usr/bin/bwrap") -> str:
    """They let this one program make user namespaces, and leave the restriction on all others."""
    lines = f"'abi <abi/4.0>,' 'profile {PROFILE} {program} flags=(unconfined) {{' '  userns,' '}}'"
    file = f"/etc/apparmor.d/{PROFILE}"
    return f"printf '%s\\n' {lines} | sudo tee {file}\nsudo apparmor_parser --replace {file}"


def _on_macos(kind: type[Jail]) -> Iterator[str]:
    if "node" in kind.missing():
        yield "Install Node.js 20.11 or later:\nbrew install node"
    yield f"Install the tested release of srt:\n{_INSTALL_SRT}"
    if not kind.missing():
        yield "It needs Node.js 20.11 or later, and can't start inside another sandbox, such as a coding agent's."


def _on_linux(kind: type[Jail], failure: str) -> Iterator[str]:
    missing = kind.missing()
    if packages := [{"node": "nodejs npm"}.get(name, name) for name in missing if name != "srt"]:
        yield _install(*packages)
    if "srt" in missing or (kind is srt.Srt and not missing):
        yield f"Install the tested release of srt, which needs Node.js 20.11 or later:\n{_INSTALL_SRT}"
    if "Unknown option" in failure:
        yield f"This bubblewrap is too old. {_install('bubblewrap')}"
        yield f"If there is no newer one, Remit can use srt in its place. {_install('socat', 'ripgrep')}"
        yield _INSTALL_SRT
    if "takes bash" in failure:
        yield _install("bash")
    if "bubblewrap" in missing or _NAMESPACE_SYMPTOMS.search(failure):
        yield from _allow_namespaces(failure)


def _allow_namespaces(failure: str) -> Iterator[str]:
    for name, value in _SWITCHES.items():
        if _kernel(name) == "0":
            file = f"/etc/sysctl.d/60-{name}.conf"
            yield f"Turn on user namespaces:\necho {name}={value} | sudo tee {file}\nsudo sysctl --load {file}"
    restricted = _kernel("kernel.apparmor_restrict_unprivileged_userns") == "1" or _APPARMOR_SYMPTOMS.search(failure)
    contained = _in_container()
    if restricted:
        yield f"AppArmor restricts user namespaces. Allow them for bubblewrap{', on the host' if contained else ''}:"
        yield apparmor_commands(os.path.realpath(bubblewrap.path() or "/usr/bin/bwrap"))
    if contained:
        profile = PROFILE if restricted else "unconfined"
        options = ("seccomp=unconfined", f"apparmor={profile}", "systempaths=unconfined")
        yield "A container's default profiles forbid the sandbox. Run it as a user other than root, with:"
        yield " ".join(f"--security-opt {option}" for option in options)
        yield "If the container is disposable and holds nothing of value, you can set host_is_sandbox instead."


def _install(*packages: str) -> str:
    names: list[str] = []
    with contextlib.suppress(OSError):
        release = platform.freedesktop_os_release()
        names = [release["ID"], *release.get("ID_LIKE", "").split()]
    if installer := next((_INSTALLERS[name] for name in names if name in _INSTALLERS), None):
        return f"Run:\n{installer} {' '.join(packages)}"
    return f"Install {' and '.join(packages)} with your system's package manager."


def _kernel(name: str) -> str | None:
    with contextlib.suppress(OSError):
        return (_ROOT / "proc/sys" / name.replace(".", "/")).read_text().strip()
    return None


def _in_container() -> bool:
    marks = (".dockerenv", "run/.containerenv", "var/run/secrets/kubernetes.io")
    return any(os.access(_ROOT / mark, os.F_OK) for mark in marks)
