"""The files that a sandboxed process sees. What isn't mounted doesn't exist for it."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

import sqlalchemy as sa

from remit.domain.errors import TooLarge
from remit.domain.private_files import is_env_file
from remit.runtime.sandbox import toolchains
from remit.services.core import protected_files
from remit.settings import Settings

_MAX_COVERED = 400  # each takes a file descriptor
_GIT_CREDENTIALS = re.compile(rb"(?im)^\s*(extraheader|helper|pass\w*|token)\s*=.*$|(?<=://)[^/@\s]+@")


@dataclass(frozen=True, slots=True)
class Mount:
    path: Path
    # pin: read-only, at a path that agents could swap for a link. anchor: the same, but writable.
    # empty: a new folder. replace: a file of `content`.
    kind: Literal["read", "write", "pin", "anchor", "empty", "replace"]
    content: bytes = b""


def plan(
    settings: Settings,
    folder: Path,
    protected: Sequence[str],
    *,
    writable: bool,
    readable: Iterable[Path],
    scratch: Path | None,
) -> list[Mount]:
    """Parents come first, so that the nearest mount decides."""
    home, remits = Path.home().resolve(), [settings.home.resolve(), settings.workspaces_dir.resolve()]
    private = [*remits, *_database_files(settings), *(home.glob(".*") if home.is_relative_to(folder) else ())]
    hidden = {path for path in private if path.exists() and not path.is_symlink()}
    linked = [path for path in toolchains.for_virtualenvs(folder) if not set(remits) & set(path.resolve().parents)]
    tools = {*toolchains.system(), *toolchains.on_path(folder), *linked, *_extra_paths(settings), *readable}
    inside = {path for path in tools if path.is_relative_to(folder)}
    shown = [
        *(Mount(path, "read") for path in _outermost(tools - inside)),
        Mount(folder, "write" if writable else "read"),
        *([Mount(scratch, "write")] if scratch else []),
    ]
    if (main := _main_repository(folder)) and not set(remits) & set(main.parents):
        shown += _repository(main, main)
    covers = [_cover(path) for path in hidden if any(path.is_relative_to(mount.path) for mount in shown)]
    frozen = [path for path in (*inside, *_frozen(folder, protected)) if _within(path, folder)]
    pinned = [Mount(path, "pin") for path in _outermost(path for path in frozen if path not in hidden)]
    inner = list(islice(_private_files(folder, hidden), _MAX_COVERED + 1))
    if len(inner) > _MAX_COVERED:
        raise TooLarge(f"{folder} holds too many .env files and repositories to hide. Work in a smaller folder.")
    fresh = [Mount(path, "empty") for path in (Path("/tmp"), Path("/var/tmp"), home) if path != Path("/")]
    by_path = [*covers, *(mount for mount in pinned if mount.path.is_dir())]  # a moved file is caught at the verdict
    anchors = _anchors(folder, by_path, [*covers, *pinned, *inner]) if writable else []
    return sorted([*fresh, *shown, *anchors, *pinned, *inner, *covers], key=lambda mount: len(mount.path.parts))


def _anchors(folder: Path, by_path: Iterable[Mount], guarded: Iterable[Mount]) -> list[Mount]:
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


def _outermost(paths: Iterable[Path]) -> list[Path]:
    kept: list[Path] = []
    for path in sorted(set(paths)):
        if not (kept and path.is_relative_to(kept[-1])):
            kept.append(path)
    return kept


def _within(path: Path, folder: Path) -> bool:
    return path.is_relative_to(folder) and path.exists() and path == path.resolve()


def _cover(path: Path) -> Mount:
    return Mount(path, "empty" if path.is_dir() else "replace")


def _frozen(folder: Path, protected: Sequence[str]) -> Iterator[Path]:
    """Beyond the cap, a change to a protected file is still caught at the verdict."""
    yield Path(sys.prefix).resolve()  # the worker goes on importing from it
    # A link is left out, since an agent could aim it at something hidden.
    yield from islice(protected_files.matches(str(folder), protected), _MAX_COVERED)


def _private_files(folder: Path, hidden: set[Path]) -> Iterator[Mount]:
    """No folder is skipped by name, since a command could rename one to that name."""
    skipped, waiting = set(map(str, hidden)), [str(folder)]
    while waiting:
        current = waiting.pop()
        try:
            entries = list(os.scandir(current))
        except PermissionError:
            yield Mount(Path(current), "empty")  # or a command could give itself the permission
            continue
        except OSError:
            continue  # it has just been removed
        for entry in entries:
            if entry.path in skipped:
                continue
            if entry.is_dir(follow_symlinks=False):
                waiting.append(entry.path)
            if entry.name == ".git":
                yield from _repository(Path(entry.path), folder)
            elif is_env_file(entry.name) and entry.is_file():
                target = Path(entry.path).resolve()
                yield from [Mount(target, "replace")] if target.is_relative_to(folder) else []


def _main_repository(folder: Path) -> Path | None:
    """Where a git worktree keeps its history. An agent could write the pointer, so the other end must point back."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        own = _pointed_to(folder / ".git")
        if own.parent.name == "worktrees" and _pointed_to(own / "gitdir") == folder / ".git":
            return None if own.is_relative_to(folder) else own.parents[1]
    return None


def _pointed_to(pointer: Path) -> Path:
    if not pointer.is_file():  # opening a pipe would block
        raise FileNotFoundError(pointer)
    with pointer.open(encoding="utf-8") as file:
        return (pointer.parent / file.readline(4096).removeprefix("gitdir:").strip()).resolve()


def _repository(git: Path, folder: Path) -> Iterator[Mount]:
    """Read-only, since hooks and settings in it would run outside the sandbox. CI systems leave a token in it."""
    if _within(git, folder):
        yield Mount(git, "pin")
    if _within(config := git / "config", folder) and config.is_file():
        with config.open("rb") as file:
            cleaned, found = _GIT_CREDENTIALS.subn(b"", file.read(1 << 20))
        yield from [Mount(config, "replace", cleaned)] if found else []
