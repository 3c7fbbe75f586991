"""The files that a sandboxed process sees. What isn't mounted doesn't exist for it."""

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path

import sqlalchemy as sa

from remit.domain.errors import TooLarge
from remit.domain.private_files import is_env_file
from remit.runtime.sandbox import slots, toolchains
from remit.services.core import protected_files
from remit.settings import Settings
from remit.workspaces.jails.base import Mount as Mount
from remit.workspaces.repositories import repository_of

_MAX_COVERED = 400  # each takes a file descriptor
_SETTLED_SECONDS = 3
_GIT_CREDENTIALS = re.compile(rb"(?im)^\s*(extraheader|helper|pass\w*|token)\s*=.*$|(?<=://)[^/@\s]+@")


class Surroundings:
    """What a command sees outside the working folder. It is the same with a private copy and without."""

    def __init__(
        self,
        settings: Settings,
        folder: Path,
        readable: Iterable[Path] = (),
        scratch: Path | None = None,
        tools: Iterable[Path] = (),
    ) -> None:
        """`tools` are what the project's own need. A link that an agent made may have led to them."""
        home, remits = Path.home().resolve(), {settings.home.resolve(), settings.workspaces_dir.resolve()}
        private = [*remits, *_database_files(settings), *(home.glob(".*") if home.is_relative_to(folder) else ())]
        self.hidden = {path for path in private if path.exists() and not path.is_symlink()}
        self.named = set(_extra_paths(settings))
        linked = [path for path in tools if remits.isdisjoint(path.resolve().parents)]
        shown = {*toolchains.system(), *toolchains.on_path(folder), *linked, *self.named, *readable}
        self.inside = {path for path in shown if path.is_relative_to(folder)}  # to be kept read-only
        self._shown = [Mount(path, "read") for path in outermost(shown - self.inside)]
        self._shown += [Mount(scratch, "write")] if scratch else []
        if (main := _main_repository(folder)) and remits.isdisjoint(main.parents):
            self._shown += repository(main, main)
        self.fresh = [path for path in (Path("/tmp"), Path("/var/tmp"), home) if path != Path("/")]  # empty each time
        self.folder = folder

    def add(self, mounts: Iterable[Mount]) -> None:
        self._shown += mounts

    def shows(self, path: Path) -> bool:
        return any(path.is_relative_to(mount.path) for mount in self._shown)

    def around(self, inner: Iterable[Mount]) -> list[Mount]:
        """With the folder's own mounts. Parents come first, so that the nearest mount decides."""
        fresh = [Mount(path, "empty") for path in self.fresh]
        covers = [cover(path) for path in self.hidden if self.shows(path) and not path.is_relative_to(self.folder)]
        return sorted([*fresh, *self._shown, *inner, *covers], key=lambda mount: len(mount.path.parts))


def in_place(outside: Surroundings, folder: Path, protected: Sequence[str], *, writable: bool) -> list[Mount]:
    covers = [cover(path) for path in outside.hidden if path.is_relative_to(folder)]
    # The worker goes on importing from its own Python.
    frozen = (*outside.inside, Path(sys.prefix).resolve(), *protected_paths(folder, protected))
    pinned = outermost(path for path in frozen if _within(path, folder) and path not in outside.hidden)
    pins = [Mount(path, "pin") for path in pinned]
    inner = guards(private_files(folder, outside), folder, outside)
    by_path = [*covers, *(mount for mount in pins if mount.path.is_dir())]  # a moved file is caught at the verdict
    fixed = anchors(folder, by_path, [*covers, *pins, *inner]) if writable else []
    return [Mount(folder, "write" if writable else "read"), *fixed, *pins, *inner, *covers]


def anchors(folder: Path, by_path: Iterable[Mount], guarded: Iterable[Mount]) -> list[Mount]:
    """What is guarded by its path would be bare to the next command if a folder above it moved. A mount can't."""
    taken = {mount.path for mount in guarded}
    above = {parent for mount in by_path for parent in mount.path.parents if folder in parent.parents}
    return [Mount(path, "anchor") for path in above if taken.isdisjoint([path, *path.parents])]


def _extra_paths(settings: Settings) -> Iterator[Path]:
    return (path.expanduser().absolute() for path in settings.sandbox_paths)


def _database_files(settings: Settings) -> list[Path]:
    url = sa.make_url(settings.url)
    if url.get_backend_name() != "sqlite" or not url.database:
        return []
    file = Path(url.database).expanduser().resolve()
    return [each for each in file.parent.iterdir() if each.name.startswith(file.name)]


def outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not (kept and path.is_relative_to(kept[-1])):
            kept.append(path)
    return kept


def _within(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and path.exists() and path == path.resolve()


def cover(path: Path) -> Mount:
    return Mount(path, "empty" if path.is_dir() else "replace")


def protected_paths(root: Path, protected: Sequence[str]) -> Iterator[Path]:
    """Beyond the cap, a change to a protected file is still caught at the verdict."""
    return islice(protected_files.matches(str(root), protected), min(_MAX_COVERED, slots.open_files() // 4))


def private_files(top: Path, outside: Surroundings) -> Iterator[Path]:
    """Each .env file and .git, and each folder that can't be looked into.

    No folder is skipped by name, since a command could rename one to that name.
    """
    return (path for _, private in _folders(top, outside) for path in private)


def last_change(top: Path, outside: Surroundings) -> int:
    """When a file was last added, replaced or removed below it, in nanoseconds."""
    return max((changed for changed, _ in _folders(top, outside)), default=0)


def _folders(top: Path, outside: Surroundings) -> Iterator[tuple[int, list[Path]]]:
    """The ctime of each, and what is private in it."""
    skipped, waiting = set(map(str, outside.hidden)), [str(top)]
    while waiting:
        if (current := waiting.pop()) in skipped:
            continue
        try:
            status = os.lstat(current)
            folders, private = listing(current, status)
        except PermissionError:
            yield 0, [Path(current)]
        except OSError:
            continue  # it has just been removed
        else:
            waiting += folders
            yield status.st_ctime_ns, [Path(each) for each in private if each not in skipped]


def listing(folder: str, status: os.stat_result) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Its folders, and what is private in it."""
    # A folder that has just changed may change again within the same tick of the clock.
    look = _look if status.st_ctime > time.time() - _SETTLED_SECONDS else _look_once
    return look(folder, (status.st_ino, status.st_ctime_ns))


def _look(folder: str, _version: tuple[int, int]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    with os.scandir(folder) as found:
        entries = list(found)
    private = (each for each in entries if each.name == ".git" or (is_env_file(each.name) and each.is_file()))
    folders = (each for each in entries if each.is_dir(follow_symlinks=False))
    return tuple(each.path for each in folders), tuple(each.path for each in private)


_look_once = lru_cache(maxsize=50_000)(_look)  # so that later commands pay only a stat for each folder


def guards(private: Iterable[Path], folder: Path, outside: Surroundings) -> list[Mount]:
    """What hides or guards each of them. An .env file that `sandbox_paths` names is left in view."""
    found: list[Mount] = []
    for path in private:
        if path.name == ".git" and (path.is_file() or os.access(path, os.R_OK)):
            found += repository(path, folder)
        elif path.is_dir():
            found.append(Mount(path, "empty"))  # or a command could give itself the permission
        elif path.name != ".git" and (target := path.resolve()).is_relative_to(folder) and target.is_file():
            found.append(Mount(target, "pin" if path in outside.named else "replace"))
        if len(found) > _MAX_COVERED:
            raise TooLarge(f"{folder} holds too many .env files and repositories to hide. Work in a smaller folder.")
    return found


def _main_repository(folder: Path) -> Path | None:
    """Where a git worktree or a submodule keeps its history."""
    found = repository_of(folder) if (folder / ".git").is_file() else None
    return found.common_dir if found and not found.common_dir.is_relative_to(folder) else None


def repository(git: Path, folder: Path) -> Iterator[Mount]:
    """Read-only, since hooks and settings in it would run outside the sandbox. CI systems leave a token in it."""
    if _within(git, folder):
        yield Mount(git, "pin")
    # Its submodules' are in it too, each under a name that may have slashes.
    for each in (git, *(_submodules(git / "modules") if git.is_dir() else ())):
        if _within(config := each / "config", folder) and config.is_file():
            with config.open("rb") as file:
                cleaned, found = _GIT_CREDENTIALS.subn(b"", file.read(1 << 20))
            yield from [Mount(config, "replace", cleaned)] if found else []


def _submodules(modules: Path) -> Iterator[Path]:
    for folder, inner, files in os.walk(modules):
        if "HEAD" in files:
            inner[:] = {"modules"} & {*inner}
            yield Path(folder)
