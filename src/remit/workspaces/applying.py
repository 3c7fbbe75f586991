"""Merging a change into the user's folder, or out of it again: all of it or none.

A journal is on the disk before the first write. Whoever finds one takes that apply back before doing anything else.
After the last write it is renamed to a receipt, which tells a repeat of the same apply that the work is done.
"""

import contextlib
import fcntl
import json
import os
import stat
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from remit.domain.errors import Conflict, TooLarge
from remit.workspaces import merging, objects, snapshots
from remit.workspaces.manifests import Manifest
from remit.workspaces.store import LINK, Differences, Entry, Store, parents_of
from remit.workspaces.user_files import Access, Changed, UserFiles

_JOURNAL, _PROGRESS, _RECEIPTS, _REMOVED = "applying.json", "applying.progress", "applied", "removed.json"
_BUILT_ON = "built-on.json"  # files of an apply that was cut short, which the user edited before it was taken back
_DRAFT = ".remit-{}"


class Busy(Exception):
    """Another apply or undo has the folder."""


@dataclass
class Result:
    """From `before` to `after` is what was written. Nothing was, if there are conflicts."""

    before: str
    after: str
    target: str
    conflicts: dict[str, str] = field(default_factory=dict)  # why, by path
    moved: list[str] = field(default_factory=list)  # files of the folder that were as in neither tree
    unlinked: list[str] = field(default_factory=list)  # files that no longer share their bytes with a hard link
    built_on: list[str] = field(default_factory=list)  # beside conflicts: files that hold their part of the change


@dataclass
class Journal:
    name: str
    result: Result
    new_folders: list[str]

    @classmethod
    def load(cls, path: Path) -> "Journal | None":
        saved = _load(path)
        return cls(saved["name"], Result(**saved["result"]), saved["new_folders"]) if saved else None


def cut_short(store: Store) -> Journal | None:
    """The apply that is under way, or was when its process died."""
    return Journal.load(store.root / _JOURNAL)


def as_held(store: Store, before: str, after: str) -> str:
    """The tree `after`, but as `before` in each file from which the folder has lost all of that change again."""
    change = store.differences(before, after)
    with _explaining("The folder can't be read"), UserFiles(store) as files, store.batch() as batch:
        now = {path: files.entry(path, batch.add) for path in change}
        now = {path: entry for path, entry in now.items() if entry != change[path][1] and (entry is None or entry.blob)}
        ours = batch.edited(after, now)
    back = merging.merge(store, after, ours, before)
    lost = (path for path in now if path not in back.conflicts and store.entry(back.tree, path) == now[path])
    return store.edited(after, {path: change[path][0] for path in lost})


@contextlib.contextmanager
def locked(store: Store) -> Iterator["LockedFolder"]:
    """Raises `Busy` rather than wait. The lock is on the folder itself, so it holds across users and homes."""
    with snapshots.opened(store) as folder:
        try:
            fcntl.flock(folder.at(""), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy from None
        yield LockedFolder(store)


class LockedFolder:
    """Each apply has a `name` of its own, by which it can be repeated."""

    def __init__(self, store: Store) -> None:
        self._store, self._root = store, store.root

    def receipt(self, name: str) -> Result | None:
        """What that apply did, if it finished. It is kept until `forget`."""
        journal = Journal.load(self._root / _RECEIPTS / name)
        return journal.result if journal else None

    def forget(self, name: str) -> None:
        (self._root / _RECEIPTS / name).unlink(missing_ok=True)

    def apply(self, name: str, manifest_id: str, ancestor: str, target: str) -> Result:
        """Give the folder the change from `ancestor` to `target`. An undo is the same, the other way round."""
        self.recover()
        manifest = Manifest.load(self._store, manifest_id)
        with _explaining("Nothing was written"), UserFiles(self._store, _DRAFT.format(name), manifest.closed) as files:
            result = self._plan(files, manifest_id, ancestor, target)
            if built_on := self._built_on(result):  # these need nothing more, so the rest can be finished
                result = self._plan(files, manifest_id, self._store.edited(ancestor, built_on), target)
            if result.conflicts:
                return replace(result, built_on=list(built_on))
            try:
                self._write(files, name, result, manifest.empty_folders)
            except Changed as changed:
                conflicts = {str(changed): "it changed while the other files were being written"}
                return Result(result.before, result.before, target, conflicts, result.moved)
            finally:
                self.recover()  # finds nothing once the journal is a receipt
        return result

    def _built_on(self, result: Result) -> dict[str, Entry | None]:
        written = _load(self._root / _BUILT_ON) if result.conflicts else {}
        wanted = {path: self._store.entry(result.target, path) for path in result.conflicts if path in written}
        return {path: entry for path, entry in wanted.items() if entry and list(entry) == written[path]}

    def _plan(self, files: UserFiles, manifest_id: str, ancestor: str, target: str) -> Result:
        store, change = self._store, self._store.differences(ancestor, target)
        manifest = Manifest.load(store, manifest_id)
        conflicts = {path: why for path in change if (why := _untouchable(files, manifest, path))}
        with store.batch() as batch:
            now = {path: files.entry(path, batch.add) for path in change if path not in conflicts}
            now |= dict.fromkeys(_respelt(files, change))
            ours = batch.edited(ancestor, now)
        for path, entry in now.items():
            old, new = change[path]
            if entry and not old and entry != new:
                conflicts[path] = "the folder already has another file of this name"
            elif new and not entry and (why := _in_the_way(files, path, change)):
                conflicts[path] = why
        merged = merging.merge(store, ancestor, ours, target)
        for path in merged.conflicts:
            conflicts.setdefault(path, "it was edited in the folder" if now.get(path) else "it is gone from the folder")
        after = ours if conflicts else merged.tree
        return Result(ours, after, target, dict(sorted(conflicts.items())), self._moved(manifest_id, ancestor, target))

    def _moved(self, manifest_id: str, ancestor: str, target: str) -> list[str]:
        try:
            now = snapshots.again(self._store, manifest_id, ancestor)
        except TooLarge:
            return ["more files than a snapshot takes"]
        return sorted(self._store.differences(ancestor, now).keys() & self._store.differences(target, now))

    def _write(self, files: UserFiles, name: str, result: Result, were_empty: Collection[str]) -> None:
        writes = self._store.differences(result.before, result.after)
        found = {path: each for path in writes if (each := files.status(path)) and stat.S_ISREG(each.st_mode)}
        result.unlinked = [path for path, each in found.items() if each.st_nlink > 1 and writes[path][1]]
        # So that a private file is private again when a rollback or an undo brings it back.
        removed = _load(self._root / _REMOVED)
        if going := {path: Access.of(each) for path, each in found.items() if not _is_file(writes[path][1])}:
            _save(self._root / _REMOVED, removed | going)
        needed = {folder for path, (_, new) in writes.items() if new for folder in parents_of(path)}
        journal = Journal(name, result, [folder for folder in sorted(needed) if not files.is_folder(folder)])
        with (self._root / _PROGRESS).open("wb", buffering=0) as progress:
            _save(self._root / _JOURNAL, asdict(journal))
            for path in _removals_first(writes):
                files.replace(path, *writes[path], _access(files, path, removed), lambda: progress.write(b"."))
        emptied = {folder for path, (_, new) in writes.items() if not new for folder in parents_of(path)}
        files.remove_if_empty(emptied.difference(were_empty))
        files.sync(writes)
        (self._root / _RECEIPTS).mkdir(exist_ok=True)
        _rename(self._root / _JOURNAL, self._root / _RECEIPTS / name)
        (self._root / _BUILT_ON).unlink(missing_ok=True)

    def recover(self) -> None:
        """Take back an apply that was cut short, around whatever the user has done since."""
        if (journal := cut_short(self._store)) is None:
            return
        store, result, removed = self._store, journal.result, _load(self._root / _REMOVED)
        order = _removals_first(store.differences(result.before, result.after))
        begun = order[: (self._root / _PROGRESS).stat().st_size]  # a power cut may make this too few
        back = store.differences(result.after, result.before)
        stuck = "An apply was cut short, and can't be taken back"
        with _explaining(stuck), UserFiles(store, _DRAFT.format(journal.name)) as files:
            if begun and files.is_draft(begun[-1], store.entry(result.after, begun[-1])):  # it was never renamed
                begun.pop()
                os.truncate(self._root / _PROGRESS, len(begun))
            reached = set(begun)
            files.remove_drafts(back)
            for path in _removals_first(back):
                (new, old), now = back[path], files.entry(path)
                if now not in (new, old):
                    now, old = self._without_the_change(files, result, path) if path in reached else (now, now)
                if now != old and (now or not _in_the_way(files, path, {})):
                    with contextlib.suppress(Changed):  # the user is at work on it
                        files.replace(path, now, old, _access(files, path, removed))
            files.remove_if_empty(journal.new_folders)
            files.sync(back)
            (self._root / _JOURNAL).unlink()

    def _without_the_change(self, files: UserFiles, result: Result, path: str) -> tuple[Entry | None, Entry | None]:
        """A file that the user edited after it was written, as it is and as it should be. If they clash, it stays."""
        store, now = self._store, files.entry(path, self._store.write)
        old, new = store.entry(result.before, path), store.entry(result.after, path)
        if not (now and now.blob and new):
            return now, now
        ours, theirs = (store.edited(result.after, {path: entry}) for entry in (now, old))
        if (merged := merging.merge(store, result.after, ours, theirs)).conflicts:
            _save(self._root / _BUILT_ON, _load(self._root / _BUILT_ON) | {path: store.entry(result.target, path)})
        return now, store.entry(merged.tree, path)


def _access(files: UserFiles, path: str, removed: Mapping[str, list[int]]) -> Access | None:
    if (found := files.status(path)) and stat.S_ISREG(found.st_mode):
        return Access.of(found)
    return Access(*known) if (known := removed.get(path) or files.closed.get(path)) else None


def _is_file(entry: Entry | None) -> bool:
    return entry is not None and entry.mode != LINK


def _removals_first(writes: Differences) -> list[str]:
    """A file may take the place of a folder, or a folder that of a file."""
    return sorted(writes, key=lambda path: (writes[path][1] is not None, path))


def _untouchable(files: UserFiles, manifest: Manifest, path: str) -> str | None:
    if manifest.is_hidden(path) or not {"", ".", ".."}.isdisjoint(path.split("/")):
        return "Remit never writes to .git, a .env file, its own data or outside the folder"
    found = files.status(path)
    if found and stat.S_IFMT(found.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
        return "it is a pipe, a socket or a device in the folder"
    return "it is a very large file in the folder" if found and found.st_size > files.file_limit else None


def _in_the_way(files: UserFiles, path: str, change: Differences) -> str | None:
    """Why no file can be made at a path that has none. What the change removes doesn't count."""

    def stays(other: str) -> bool:
        return other not in change or change[other][1] is not None

    for above in parents_of(path):
        if (found := files.status(above)) and not stat.S_ISDIR(found.st_mode) and stays(above):
            return f"{above} is a {'link' if stat.S_ISLNK(found.st_mode) else 'file'}, not a folder"
    if files.is_folder(path) and (other := next(filter(stays, files.below(path)), None)):
        return f"it is a folder that holds {other}"
    return None


def _respelt(files: UserFiles, change: Differences) -> Iterator[str]:
    """Added paths that only seem to exist: the disk takes them for a removed one, spelt with other case or accents."""

    def folded(path: str) -> str:
        return unicodedata.normalize("NFC", path).casefold()

    removed = {folded(path): path for path, (_, new) in change.items() if not new}
    for path, (old, _) in change.items():
        if not old and (twin := removed.get(folded(path))):
            one, other = files.status(path), files.status(twin)
            if one and other and os.path.samestat(one, other):
                yield path


@contextlib.contextmanager
def _explaining(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        raise Conflict(
            f"{what} ({where}{error.strerror}). Put that right, and try again.", code="cannot_write"
        ) from None


def _load(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _save(path: Path, value: Mapping[str, Any]) -> None:
    with (draft := path.with_suffix(".draft")).open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    _rename(draft, path)


def _rename(old: Path, new: Path) -> None:
    old.replace(new)
    objects.sync(new.parent)
