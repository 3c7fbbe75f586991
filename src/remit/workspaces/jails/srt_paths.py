"""Mounts, as the paths that srt allows and denies."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from remit.domain.errors import Invalid
from remit.workspaces.jails.base import Mount

# What programs need of macOS besides /usr and /bin. The rest of /System leads to the users' own files.
_MACOS = (
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/System/iOSSupport"),
    *("/Library/Apple", "/Library/Developer/CommandLineTools", "/Library/Frameworks", "/Library/Java", "/Library/Perl"),
    *("/Applications/Xcode.app", "/Library/Preferences/com.apple.dt.Xcode.plist", "/var/db/xcode_select_link"),
    *("/var/db/dyld", "/var/db/timezone", "/var/select/sh", "/var/select/developer_dir", "/etc/paths", "/etc/paths.d"),
    *("/opt/homebrew/etc/openssl@3", "/opt/homebrew/etc/ca-certificates", "/opt/homebrew/etc/gitconfig"),
)
# Not all of /dev, which has the user's terminals.
_DEVICES = ("null", "zero", "random", "urandom", "fd", "stdin", "stdout", "stderr", "dtracehelper", "autofs_nowait")
_SHARED = Path("/tmp/claude")  # srt opens it to every sandbox
_PATTERN = re.compile(r"[*?\[\]]")
_MOST_LINKS = 40


class Rules:
    """All is denied but what a mount shows. `trusted` paths stay as they are, even in a folder that may be changed."""

    def __init__(self, mounts: Iterable[Mount], trusted: Iterable[Path], *, macos: bool) -> None:
        self._macos = macos
        system = [Mount(Path(path), "read") for path in _MACOS if macos and Path(path).exists()]
        self._kinds = {mount.path: mount.kind for mount in (*system, *mounts) if mount.kind != "anchor"}
        self.writable = [path for path, kind in self._kinds.items() if kind == "write"]
        self._kinds |= {path: "pin" for path in trusted if self._nearest(path) == "write"}
        self.shown = sorted(path for path in self._kinds if self.shows(path))

    def shows(self, path: Path) -> bool:
        return self._nearest(path) not in ("empty", "replace")

    def _nearest(self, path: Path) -> str:
        return next((self._kinds[each] for each in (path, *path.parents) if each in self._kinds), "empty")

    def filesystem(self) -> dict[str, list[str]]:
        hidden = [path for path in self._kinds if not self.shows(path) and self.shows(path.parent)]
        inside = (path for path in self._kinds if self._nearest(path.parent) == "write")
        frozen = [path for path in inside if self._kinds[path] != "write" and not _is_left_to_the_verdict(path)]
        # The folder's own files need no rule to be read, and a link among them must not open what it leads to.
        outer = [path for path in self.shown if not self.shows(path.parent) and not _PATTERN.search(str(path))]
        readable = {*outer, *(path.resolve() for path in outer)}
        devices = [f"/dev/{name}" for name in _DEVICES] if self._macos else []
        if self._macos:  # there a rule for a link allows only the link, and each on the way needs one
            readable |= {link for path in (Path("/tmp"), *outer) for link in _links(path)}
        shared = [_SHARED.resolve()] if self._macos or _SHARED.is_dir() else []
        return {
            "denyRead": ["/", "/sys", *_literal(hidden), *(f"{path}/*" for path in shared)],
            "allowRead": [*sorted(map(str, readable)), *devices],
            "allowWrite": [*_literal(self.writable), *(["/dev/fd"] if self._macos else [])],
            "denyWrite": _literal([*frozen, *shared]),
        }

    def lost_links(self) -> Iterator[tuple[Path, Path]]:
        """On Linux srt leaves out a link that leads to another top folder, as /etc/resolv.conf often does."""
        if not self._macos:
            outer = (path for path in self.shown if not self.shows(path.parent) and len(path.parts) > 2)
            yield from ((path, target) for path in outer if (target := path.resolve()) != path)


def _is_left_to_the_verdict(path: Path) -> bool:
    """A protected file that srt can't be given. A change to it is still caught when the work is judged."""
    if path.name == ".git" or not path.is_file():
        return False
    # srt takes an empty, read-only file for a mount point of its own, and deletes it.
    status = path.stat()
    return bool(_PATTERN.search(str(path))) or not (status.st_size or status.st_mode & 0o222)


def _literal(paths: list[Path]) -> list[str]:
    for path in paths:
        if _PATTERN.search(str(path)):
            raise Invalid(f"The srt sandbox can't guard {path}, since it reads * ? [ and ] as a pattern. Rename it.")
    return [str(path) for path in paths]


def _links(path: Path, depth: int = 0) -> Iterator[Path]:
    """Each link that is followed on the way to a path, at its real place."""
    for each in (path, *path.parents):
        if each.is_symlink() and depth < _MOST_LINKS:
            yield (link := each.parent.resolve() / each.name)
            yield from _links(link.parent / link.readlink(), depth + 1)
