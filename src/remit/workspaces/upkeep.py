"""Looking after a store: carrying snapshots into a backup and back, and freeing what nothing needs.

A root is any id that the store gave out: a tree, a manifest or a blob.
"""

import contextlib
import os
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

from remit.settings import Settings
from remit.workspaces import disk, objects, scratch, slots
from remit.workspaces.slots import State
from remit.workspaces.store import EMPTY_TREE, FOLDER, SnapshotMissing, Store, stores_dir

GRACE_SECONDS = 600  # far longer than it takes for a row to name a new id or a new copy's holder
_MAX_PACKS = 32  # more are joined into one, since each slows every look-up


def stores(settings: Settings) -> Iterator[tuple[str, Store]]:
    """Every store on disk, with its user's id. That includes those that no row names any more."""
    for note in sorted(stores_dir(settings).glob("*/*/folder")):
        user_id = unquote(note.parent.parent.name)
        store = Store(settings, user_id, os.fsdecode(note.read_bytes()))
        store.root = note.parent.resolve()  # its folder's path may have become a link since
        yield user_id, store


def export(store: Store, roots: Iterable[str]) -> Iterator[tuple[int, bytes]]:
    """Each object that the roots reach, once, as its kind and its bytes. It raises SnapshotMissing if one is gone."""
    for name in _reached(store, roots):
        yield store.object(name)


def restore(store: Store, exported: Iterable[tuple[int, bytes]]) -> None:
    """Stores what `export` gave. It can be repeated."""
    with store.batch() as batch:
        for kind, data in exported:
            batch.add(data, kind)


def is_whole(store: Store, roots: Iterable[str]) -> bool:
    """Whether all that the roots reach is there."""
    try:
        names = list(_reached(store, roots))
    except SnapshotMissing:
        return False
    return not names or all(map(store.open().exists, names))


def drop_orphans(store: Store, names: Collection[str], grace_seconds: float = GRACE_SECONDS) -> None:
    """Frees the held copies and the scratch of every name but these, and all pooled copies.

    What was used in the last `grace_seconds` is spared, as is scratch that a spared name inherits.
    """
    wanted, since = set(map(slots.key_of, names)), time.time() - grace_seconds
    for slot in slots.named(store, "held."):
        if slots.holder_of(slot)[0] not in wanted and _is_older(slot, since):
            slots.discard(store, slot)
        elif state := State.load(slot):
            wanted.update([slots.holder_of(slot)[0], *state.inherits])
    wanted.update(key for key in scratch.keys(store) if not _is_older(scratch.folder_of(store, key), since))
    wanted.update([each for key in wanted if (kept := scratch.load(store, key)) for each in kept.inherits])
    for key in set(scratch.keys(store)) - wanted:
        if _is_older(scratch.folder_of(store, key), since):
            scratch.drop(store, key)
    for slot in slots.named(store, "free."):
        slots.discard(store, slot)
    slots.sweep(store)


def collect(store: Store, roots: Iterable[str], grace_seconds: float = GRACE_SECONDS) -> int:
    """Frees the objects that no root reaches, and returns their bytes. Writers wait while it works.

    It spares what copies hold, and every id given out in the last `grace_seconds`, which a row may be about to name.
    Pass 0 only if nothing is working in this store's folder.
    """
    if not (store.root / "HEAD").exists():
        return 0
    folder = store.root / "objects"
    with store.locked(alone=True):
        before, odb = _size(folder), store.open()
        recent = _recent(store, time.time() - grace_seconds)
        live = set(_reached(store, filter(odb.exists, {*roots, *recent, *_trees_of_copies(store)}), strict=False))
        latest = store.root / "latest"
        if latest.exists() and latest.read_text(errors="replace") not in live:
            latest.unlink()
            objects.sync(store.root)
        packs = {index: set(objects.names_in(index)) for index in folder.glob("pack/*.idx")}
        mixed = [index for index, names in packs.items() if len(packs) > _MAX_PACKS or not names <= live]
        with contextlib.closing(objects.Writer(folder)) as writer:
            for name in sorted(live.intersection(name for index in mixed for name in packs[index])):
                writer.add(name, *store.object(name))
            made = writer.commit()
        for index in set(mixed) - set(made):
            index.unlink()
        unindexed = [pack for pack in folder.glob("pack/*.pack") if not pack.with_suffix(".idx").exists()]
        loose = [path for path in folder.glob("??/*") if path.parent.name + path.name not in live]
        for path in (*unindexed, *loose, *folder.glob("incoming/*")):
            disk.remove(path)
        disk.replace_file(store.root / "recent", "".join(recent.values()).encode())
        return max(before - _size(folder), 0)


def _reached(store: Store, roots: Iterable[str], *, strict: bool = True) -> Iterator[str]:
    seen = {EMPTY_TREE}
    waiting = [(root, store.object(root)[0] == objects.TREE) for root in set(roots) - seen]
    while waiting:
        name, is_tree = waiting.pop()
        if name not in seen:
            seen.add(name)
            with contextlib.suppress(*() if strict else (SnapshotMissing,)):
                if is_tree:
                    waiting += [(entry.blob, entry.mode == FOLDER) for entry in store.listing(name).values()]
                yield name


def _recent(store: Store, since: float) -> dict[str, str]:
    """The lines of the log that are still of use, by their ids."""
    log = store.root / "recent"
    lines = log.read_text(errors="replace").splitlines(keepends=True) if log.exists() else []
    found = ((line, *line.split()) for line in lines if len(line.split()) == 2)
    return {name: line for line, at, name in found if at.isdigit() and int(at) > since and len(name) == len(EMPTY_TREE)}


def _trees_of_copies(store: Store) -> Iterator[str]:
    for slot in (*slots.named(store, "held."), *slots.named(store, "free.")):
        if state := State.load(slot):
            yield from filter(None, (state.tree, state.manifest))
    for key in scratch.keys(store):
        if kept := scratch.load(store, key):
            yield kept.tree


def _is_older(path: Path, time_: float) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_ctime <= time_
    return False


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*/*"))
