"""Three-way merges of trees. Only the paths that changed are looked at, and no merge driver runs."""

import re
import tempfile
from typing import NamedTuple

from remit.workspaces import renames
from remit.workspaces.diffs import is_binary, readable
from remit.workspaces.store import FILE, LINK, Batch, Differences, Entry, Store, parents_of

_MAX_EXCERPT = 2000
_CONFLICT = re.compile(r"^<{7} ours\r?\n.*?^>{7} theirs", re.MULTILINE | re.DOTALL)


class Merged(NamedTuple):
    tree: str
    conflicts: dict[str, str]  # by path, in words for a model: "ours" is the current version, "theirs" the incoming


class _Clash(Exception):
    pass


def merge(store: Store, ancestor: str, ours: str, theirs: str) -> Merged:
    """Adds what changed from `ancestor` to `theirs` to `ours`. A path that conflicts stays as it is in `ours`."""
    if theirs in (ancestor, ours):
        return Merged(ours, {})
    if ours == ancestor:
        return Merged(theirs, {})
    with store.batch() as batch:
        merging = _Merge(store, batch, store.differences(ancestor, ours), store.differences(ancestor, theirs))
        return Merged(batch.edited(ours, merging.edits()), dict(sorted(merging.conflicts.items())))


class _Merge:
    def __init__(self, store: Store, batch: Batch, ours: Differences, theirs: Differences) -> None:
        self._store, self._batch, self._ours, self._theirs = store, batch, ours, theirs
        self.conflicts: dict[str, str] = {}
        # A rename matters only where one side lacks a file that both changed.
        matters = any(not (ours[path][1] and new) for path, (_, new) in theirs.items() if path in ours)
        self._our_moves = renames.find(store, ours) if matters else {}
        self._their_moves = renames.find(store, theirs) if matters else {}

    def edits(self) -> dict[str, Entry | None]:
        planned: dict[str, dict[str, Entry | None]] = {}
        for path in self._theirs.keys() - self._their_moves.values():
            try:
                planned[path] = self._follow(path)
            except _Clash as clash:
                self.conflicts[path] = str(clash)
        while crowded := self._without_room(planned):  # a file that stays for a conflict may be in another's way
            self.conflicts |= crowded
            planned = {path: edits for path, edits in planned.items() if path not in crowded}
        return {each: entry for edits in planned.values() for each, entry in edits.items()}

    def _without_room(self, planned: dict[str, dict[str, Entry | None]]) -> dict[str, str]:
        """The planned edits that put a file where a folder of ours stays, or below a file of ours that stays."""
        files = {path for path, (old, _) in self._theirs.items() if old and path not in self._ours}
        files |= {path for path, (_, new) in self._ours.items() if new}
        files -= {each for edits in planned.values() for each, entry in edits.items() if entry is None}
        folders, found = {folder for path in files for folder in parents_of(path)}, {}
        for path, edits in planned.items():
            for target in (each for each, entry in edits.items() if entry):
                if place := target if target in folders else next(filter(files.__contains__, parents_of(target)), None):
                    found[path] = f"{readable(place)} is a file on one side, and a folder on the other."
        return found

    def _follow(self, path: str) -> dict[str, Entry | None]:
        """The edits for one of the ancestor's files, wherever each side has put it, or for a new file."""
        old = self._theirs[path][0]
        our_path, their_path = self._our_moves.get(path, path), self._their_moves.get(path, path)
        ours, theirs = self._ours.get(our_path, (old, old))[1], self._theirs[their_path][1]
        if path not in (our_path, their_path) and our_path != their_path:
            raise _Clash(f"It was renamed to both {readable(our_path)} and {readable(their_path)}.")
        target = our_path if their_path == path else their_path
        if old and path in self._ours and (ours is None) != (theirs is None):
            other = "changed it" if target == path else f"renamed it to {readable(target)}"
            raise _Clash(f"One side deleted it, and the other {other}.")
        if our_path != their_path and target in (self._theirs if their_path == path else self._ours):
            raise _Clash(f"One side renamed it to {readable(target)}, where the other added a file.")
        return {our_path: None, target: self._file(old, ours, theirs)}

    def _file(self, old: Entry | None, ours: Entry | None, theirs: Entry | None) -> Entry | None:
        if theirs in (old, ours):
            return ours
        if ours == old or not (ours and theirs):
            return theirs
        if LINK in (ours.mode, theirs.mode, old and old.mode):
            raise _Clash("Both sides changed it, and it is a symbolic link on at least one.")
        mode = theirs.mode if ours.mode == (old.mode if old else FILE) else ours.mode
        if theirs.blob in (ours.blob, old and old.blob):
            return Entry(mode, ours.blob)
        if old and ours.blob == old.blob:
            return Entry(mode, theirs.blob)
        return Entry(mode, self._batch.add(self._text(old, ours, theirs)))

    def _text(self, *entries: Entry | None) -> bytes:
        import pygit2

        versions = [entry and self._store.read(entry.blob) for entry in entries]
        if any(is_binary(data) for data in versions if data):
            raise _Clash("Both sides changed this binary file.")
        with tempfile.TemporaryDirectory(dir=self._store.root / "objects/incoming") as folder:
            repository = pygit2.Repository()
            repository.set_odb(pygit2.Odb(folder))
            # pygit2 merges only UTF-8, and any bytes pass through Latin-1 unharmed.
            blobs = [
                None if data is None else repository.create_blob(data.decode("latin-1").encode()) for data in versions
            ]
            ancestor, ours, theirs = (
                None if blob is None else pygit2.IndexEntry(name, blob, pygit2.enums.FileMode.BLOB)
                for name, blob in zip(("ancestor", "ours", "theirs"), blobs, strict=True)
            )
            result = repository.merge_file_from_index(ancestor, ours, theirs)
        data = result.contents.encode("latin-1")
        if not result.automergeable:
            excerpt = "\n...\n".join(_CONFLICT.findall(data.decode(errors="replace")))
            excerpt = excerpt if len(excerpt) <= _MAX_EXCERPT else f"{excerpt[:_MAX_EXCERPT]}\n(cut short)"
            raise _Clash(f"Both sides {'changed the same lines' if entries[0] else 'added it'}:\n{excerpt}")
        return data
