"""One user's snapshots of one folder, as the trees of a bare git repository."""

import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote

from remit.domain.errors import Conflict, Invalid, RemitError
from remit.settings import Settings
from remit.workspaces import objects

if TYPE_CHECKING:
    import pygit2

FILE, EXECUTABLE, LINK, FOLDER = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = objects.id_of(b"", objects.TREE)
_MODES = {b"%o" % mode: mode for mode in (FILE, EXECUTABLE, LINK, FOLDER)}
_TREE_ENTRY = re.compile(rb"(\d+) ([^\0]+)\0(.{20})", re.DOTALL)


class Entry(NamedTuple):
    mode: int
    blob: str


Differences = dict[str, tuple[Entry | None, Entry | None]]


class SnapshotMissing(Conflict):
    code = "snapshot_missing"

    def __init__(self, root: Path) -> None:
        super().__init__(
            f"A snapshot is missing from {root}: it was pruned or deleted, or REMIT_WORKSPACES has changed. "
            "Restore that folder, or start the work again."
        )


class CannotStore(RemitError):
    code = "cannot_store"

    def __init__(self, settings: Settings, error: OSError) -> None:
        super().__init__(
            f"Remit can't keep snapshots in {settings.workspaces_dir}: {error.strerror}. "
            "Make room there with `remit prune`, or set REMIT_WORKSPACES to a folder that it can write to."
        )


def stores_dir(settings: Settings) -> Path:
    return settings.workspaces_dir / ".snapshots"


def user_stores(settings: Settings, user_id: str) -> Path:
    return stores_dir(settings).resolve() / quote(user_id, safe="")


class Store:
    """Every id that it returns is durably on disk. Paths are relative to the folder, with forward slashes."""

    def __init__(self, settings: Settings, user_id: str, folder: str | Path) -> None:
        self.settings = settings
        self.folder = Path(folder).resolve()
        name = hashlib.sha256(os.fsencode(self.folder)).hexdigest()[:16]
        self.root = user_stores(settings, user_id) / name
        self._odb: pygit2.Odb | None = None

    def read(self, blob: str) -> bytes:
        return self.object(blob)[1]

    def object(self, name: str) -> tuple[int, bytes]:
        """An object's kind and its bytes."""
        import pygit2

        for _ in range(2):  # a prune may have repacked the objects since the last read
            self._odb = odb = self._odb if self._odb is not None else self.open()
            with contextlib.suppress(KeyError, OSError, pygit2.GitError):
                return odb.read(name)
            self._odb = None
        raise SnapshotMissing(self.root)

    def has(self, tree: str) -> bool:
        return tree == EMPTY_TREE or ((self.root / "HEAD").exists() and self.open().exists(tree))

    def write(self, data: bytes) -> str:
        with self.batch() as batch:
            return batch.hand_out(batch.add(data))

    def listing(self, tree: str) -> dict[str, Entry]:
        """One level of a tree. A folder's entry has the mode FOLDER."""
        return dict(_parsed(self.read(tree))) if tree != EMPTY_TREE else {}

    def find(self, tree: str, path: str) -> Entry | None:
        """The file or folder at a path."""
        found: Entry | None = Entry(FOLDER, tree)
        for name in path.split("/"):
            found = self.listing(found.blob).get(name) if found and found.mode == FOLDER else None
        return found

    def entry(self, tree: str, path: str) -> Entry | None:
        """The file or link at a path."""
        return file_of(self.find(tree, path))

    def entries(self, tree: str, prefix: str = "") -> Iterator[tuple[str, Entry]]:
        for name, entry in self.listing(tree).items():
            if entry.mode == FOLDER:
                yield from self.entries(entry.blob, f"{prefix}{name}/")
            else:
                yield prefix + name, entry

    def paths(self, tree: str) -> Iterator[str]:
        return (path for path, _ in self.entries(tree))

    def differences(self, before: str, after: str) -> Differences:
        """Each file that differs, as it is in both trees. Equal folders aren't read."""
        found: Differences = {}
        waiting = [("", before, after)] if before != after else []
        while waiting:
            prefix, old_tree, new_tree = waiting.pop()
            olds, news = self.listing(old_tree), self.listing(new_tree)
            for name in {name for name, _ in olds.items() ^ news.items()}:
                old, new = olds.get(name), news.get(name)
                if file_of(old) != file_of(new):
                    found[prefix + name] = file_of(old), file_of(new)
                if tree_of(old) != tree_of(new):
                    waiting.append((f"{prefix}{name}/", tree_of(old), tree_of(new)))
        return dict(sorted(found.items()))

    def edited(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        """The tree with these files set, or deleted by None. A file replaces whatever is in its way."""
        if not entries:
            return tree
        with self.batch() as batch:
            return batch.edited(tree, entries)

    @contextlib.contextmanager
    def batch(self) -> Iterator["Batch"]:
        """For writing many objects at the cost of few syncs. They are durable once the block ends."""
        with self.locked(), contextlib.closing(objects.Writer(self.root / "objects")) as writer:
            batch = Batch(self, self.open(), writer)
            yield batch
            writer.commit()
            batch.finish()

    @contextlib.contextmanager
    def locked(self, *, alone: bool = False) -> Iterator[None]:
        """Writers share this lock. Freeing objects takes it alone."""
        is_open = False
        try:
            self._create()
            with (self.root / "lock").open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
                is_open = True
                yield
        except OSError as error:
            if is_open and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise CannotStore(self.settings, error) from error

    def open(self) -> "pygit2.Odb":
        """The objects as they are now. An older view may still see those that a prune has freed."""
        import pygit2

        if not (self.root / "HEAD").exists():
            raise SnapshotMissing(self.root)
        return pygit2.Odb(str(self.root / "objects"))

    def _create(self) -> None:
        if (self.root / "HEAD").exists():
            return
        folders = [*reversed(self.root.parents[:3]), self.root]
        for folder in folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in ("objects/pack", "objects/incoming", "refs"):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        (self.root / "folder").write_bytes(os.fsencode(self.folder))
        (self.root / "HEAD").write_text("ref: refs/heads/main\n")
        for path in (self.root / "folder", self.root / "objects", *folders, folders[0].parent):
            objects.sync(path)


class Batch:
    def __init__(self, store: Store, odb: "pygit2.Odb", writer: objects.Writer) -> None:
        self._store, self._odb, self._writer = store, odb, writer
        self._handed_out: list[str] = []
        self._found_in: set[str] = set()

    def add(self, data: bytes, kind: int = objects.BLOB) -> str:
        name = objects.id_of(data, kind)
        if self._odb.exists(name):
            self._found_in |= {name[:2], "pack"}
        else:
            self._writer.add(name, kind, data)
        return name

    def hand_out(self, name: str) -> str:
        """Notes an id that no row names yet, so that a prune spares it for a while."""
        self._handed_out.append(name)
        return name

    def edited(self, tree: str, entries: Mapping[str, Entry | None]) -> str:
        for path in entries:
            if "\0" in path or not {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/")):
                raise Invalid(f"A snapshot can't hold the path {path!r}. Use one inside the folder, and not in .git.")
        return self.hand_out(self._edited(tree, entries.items()))

    def finish(self) -> None:
        # Whoever wrote an object that was found may have been killed before it synced the folder.
        for name in self._found_in:
            with contextlib.suppress(FileNotFoundError):
                objects.sync(self._store.root / "objects" / name)
        with (self._store.root / "recent").open("ab", buffering=0) as file:
            file.write("".join(f"{int(time.time())} {name}\n" for name in self._handed_out).encode())

    def _edited(self, tree: str, changes: Iterable[tuple[str, Entry | None]]) -> str:
        listing = self._store.listing(tree)
        below: dict[str, list[tuple[str, Entry | None]]] = {}
        for path, entry in changes:
            name, slash, rest = path.partition("/")
            if slash:
                below.setdefault(name, []).append((rest, entry))
            elif entry:
                listing[name] = entry
            elif file_of(listing.get(name)):
                del listing[name]
        for name, inner in below.items():
            if (subtree := self._edited(tree_of(listing.get(name)), inner)) != EMPTY_TREE:
                listing[name] = Entry(FOLDER, subtree)
            elif not file_of(listing.get(name)):
                listing.pop(name, None)
        rows = sorted(
            (os.fsencode(name) + (b"/" if mode == FOLDER else b""), mode, blob)
            for name, (mode, blob) in listing.items()
        )
        data = b"".join(b"%o %s\0%s" % (mode, name.rstrip(b"/"), bytes.fromhex(blob)) for name, mode, blob in rows)
        return self.add(data, objects.TREE) if data else EMPTY_TREE


@functools.lru_cache(maxsize=8192)  # each scan goes through nearly the same trees as the last
def _parsed(tree: bytes) -> dict[str, Entry]:
    return {os.fsdecode(name): Entry(_MODES[mode], blob.hex()) for mode, name, blob in _TREE_ENTRY.findall(tree)}


def file_of(entry: Entry | None) -> Entry | None:
    return entry if entry and entry.mode != FOLDER else None


def tree_of(entry: Entry | None) -> str:
    return entry.blob if entry and entry.mode == FOLDER else EMPTY_TREE


def parents_of(path: str) -> Iterator[str]:
    """The folders above a path, nearest first."""
    while path := path.rpartition("/")[0]:
        yield path
