"""Finding the files that agents have changed in a folder since a person last consented, and their diff.

Snapshots name most of them. The rest, such as what a Python tool wrote in an ignored folder, are found by their inode's
change time, which a program can't set.
"""

import bisect
import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import pygit2

from remit import inputs
from remit.domain.consent import Change, Edit, History, Interval
from remit.domain.errors import TooLarge
from remit.domain.masking import Masker
from remit.domain.private_files import is_private
from remit.settings import Settings
from remit.workspaces import diffs, ignore, snapshots
from remit.workspaces.store import Store

MAX_DIFF_CHARS, MAX_LISTED = 500_000, 1000
_LONG_BYTES = 20_000
_TICK_SECONDS = 0.015  # the kernel's clock for files lags by up to 10 ms
_COARSE_SECONDS = 2  # of a file system that keeps no fractions
_RUN_BY_GIT = ("config", "hooks")

# A file's bytes, None if there is no such file, or else in words why they can't be shown.
Version = bytes | str | None


def find(settings: Settings, folder: Path, history: History, masker: Masker) -> Change:
    seen_at = time.time()
    time.sleep(_TICK_SECONDS * bool(history.intervals))  # so that what is written after the look has a later time
    recorded = _recorded(settings, history)
    timed = set(_Walk(settings, folder, history).changed(folder)) if history.intervals else set()
    # Before any file is read, so that one which changes meanwhile no longer matches the digest.
    stamps = {path: _stamp(path) for path in (*recorded, *timed)}
    undone = {path for path, earlier in recorded.items() if {*earlier} == {_now(path)} and path not in timed}
    # Long files come last, so that they can't crowd a short one out of the diff.
    long = {path for path, stamp in stamps.items() if stamp and stamp[0] > _LONG_BYTES}
    paths = sorted(stamps.keys() - undone, key=lambda path: (_is_generated(folder, path), path in long, path))
    digest = hashlib.sha256(
        ascii([paths and history.agreed_at, [(str(each), stamps[each]) for each in paths]]).encode()
    )

    names = [masker.text(diffs.readable(os.path.relpath(path, folder))) for path in paths]
    diff = ""
    for path, name in zip(paths[:MAX_LISTED], names, strict=False):
        if len(diff) > MAX_DIFF_CHARS:
            break
        now = _now(path)
        earlier = recorded.get(path, [now])
        if {*earlier} == {now}:
            earlier = [next((each for each in _earlier(settings, path, history) if each != now), None)]
        diff += masker.text("".join(_patch(name, *pair) for pair in pairwise([*earlier, now])))
    listed = names[:MAX_LISTED] + [f"and {len(names) - MAX_LISTED:,} more"] * (len(names) > MAX_LISTED)
    trees = {edit.workspace: edit.held for edit in history.edits if edit.held}
    is_cut = len(diff) > MAX_DIFF_CHARS or len(paths) > MAX_LISTED
    return Change(str(folder), seen_at, trees, digest.hexdigest(), listed, diff[:MAX_DIFF_CHARS].rstrip("\n"), is_cut)


def _recorded(settings: Settings, history: History) -> dict[Path, list[Version]]:
    """Each file with what it held before each change. A check's second run may put any of those back."""
    found: dict[Path, list[Version]] = {}
    for edit in history.edits:
        agreed = history.agreed_trees.get(edit.workspace)
        if edit.held and edit.held != agreed:
            for path, before in _edited(Store(settings, edit.owner_id, edit.folder), edit, agreed):
                found.setdefault(Path(edit.folder, path), []).append(before)
    return found


def _edited(store: Store, edit: Edit, agreed: str | None) -> Iterator[tuple[str, Version]]:
    assert edit.held
    if not (store.has(edit.base) and store.has(edit.held)):
        yield from ((path, None) for path in edit.paths)
        return
    # In place, the owner's own edits move the base as well as the head.
    theirs = store.differences(edit.base, edit.held)
    for path, (old, new) in (store.differences(agreed, edit.held) if agreed and store.has(agreed) else theirs).items():
        if path in theirs:
            only_mode = old and new and old.blob == new.blob
            yield path, "its mode has changed" if only_mode else store.read(old.blob) if old else None


class _Walk:
    """Looks at ignored files too."""

    def __init__(self, settings: Settings, folder: Path, history: History) -> None:
        self._hidden = tuple(f"{folder}/{start}" for start in snapshots.hidden_starts(settings, folder))
        self._agreed_at = history.agreed_at
        intervals: Sequence[Interval] = sorted(history.intervals)
        self._starts = [each.start - _TICK_SECONDS for each in intervals]
        self._ends = list(accumulate((each.end for each in intervals), max))

    def changed(self, top: Path) -> Iterator[Path]:
        """A folder is named only if no file in it explains its change."""
        changed_folders, explained, waiting = [], set(), [str(top)]
        while waiting:
            try:
                status, entries = os.lstat(folder := waiting.pop()), list(os.scandir(folder))
            except OSError:
                continue
            is_git = folder.endswith("/.git")
            if not is_git and self._is_changed(status):
                changed_folders.append(Path(folder))
            for entry in entries:
                if (is_git and entry.name not in _RUN_BY_GIT) or f"{entry.path}/".startswith(self._hidden):
                    continue
                with contextlib.suppress(OSError):
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
                    elif self._is_changed(entry.stat(follow_symlinks=False)):
                        explained.add(Path(folder))
                        yield Path(entry.path)
        explained.update(each.parent for each in changed_folders)
        yield from (each for each in changed_folders if each not in explained)

    def _is_changed(self, status: os.stat_result) -> bool:
        latest = status.st_ctime + (0 if status.st_ctime_ns % 10**9 else _COARSE_SECONDS)
        begun = bisect.bisect_right(self._starts, latest)
        return latest > self._agreed_at and begun > 0 and status.st_ctime <= self._ends[begun - 1]


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.lstat()
    except OSError:
        return ()
    return status.st_size, status.st_ino, status.st_ctime_ns


def _is_generated(folder: Path, path: Path) -> bool:
    return not ignore.ALWAYS_IGNORED.isdisjoint(path.parts[len(folder.parts) :])


def _now(path: Path) -> Version:
    try:
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            return "something in this folder was removed or moved"
        if is_private(path.name) or ".git" in path.parts or path.parent.resolve() != path.parent:
            return "it is private, or behind a link"
        if stat.S_ISLNK(mode):
            return os.fsencode(path.readlink())
        return (
            inputs.read_bytes(path, inputs.MAX_AGENT_FILE_BYTES, "") if stat.S_ISREG(mode) else "it is no ordinary file"
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except TooLarge:
        return "it is too large to show"
    except OSError as error:
        return f"it can't be read: {error.strerror}"


def _earlier(settings: Settings, path: Path, history: History) -> Iterator[bytes]:
    """For a change that no snapshot recorded: the file in the latest base, or in the last commit before the work."""
    for edit in history.edits[-1:]:
        store = Store(settings, edit.owner_id, edit.folder)
        is_kept = path.is_relative_to(edit.folder) and store.has(edit.base)
        if is_kept and (entry := store.entry(edit.base, str(path.relative_to(edit.folder)))):
            yield store.read(entry.blob)
    with contextlib.suppress(KeyError, ValueError, OSError, pygit2.GitError, StopIteration):
        repository, began = pygit2.Repository(str(path.parent)), min(history.intervals).start
        commit = next(each for each in repository.walk(repository.head.target) if each.commit_time <= began)
        found = commit.tree[str(path.relative_to(repository.workdir or ""))]
        if isinstance(found, pygit2.Blob) and found.size <= inputs.MAX_AGENT_FILE_BYTES:
            yield found.data


def _patch(name: str, before: Version, after: Version) -> str:
    name = name if name.isprintable() else ascii(name)
    if isinstance(after, str):
        return f"{name}: {after}\n"
    if isinstance(before, str):
        return f"{name}: {before}\n{_patch(name, None, after)}"
    if before == after:
        return ""
    if diffs.is_binary(before or b"") or diffs.is_binary(after or b""):
        return f"{name}: it is binary, and was {'deleted' if after is None else 'written'}\n"
    text = pygit2.Patch.create_from(before or b"", after or b"", flag=pygit2.enums.DiffOption.FORCE_TEXT).data
    hunks = "".join(text.decode(errors="replace").partition("\n@@ ")[1:]) or "\n"
    old, new = (f"{side}/{name}" if data is not None else "/dev/null" for side, data in (("a", before), ("b", after)))
    return f"--- {old}\n+++ {new}{hunks}"
