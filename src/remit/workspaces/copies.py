"""Private copies of a tree. They are pooled, so that taking one costs only its difference from the last."""

import contextlib
import os
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from remit.domain.errors import TooLarge
from remit.workspaces import checkouts, disk, layers, scratch, slots, stamps
from remit.workspaces.layers import Layer
from remit.workspaces.manifests import Manifest
from remit.workspaces.scans import Scan, file_limit
from remit.workspaces.scratch import Scratch
from remit.workspaces.slots import CopyLost, State
from remit.workspaces.store import EMPTY_TREE, Store, parents_of, tree_of

__all__ = ["Copy", "CopyLost", "Layer", "size_of", "trim"]

_POOL_SIZE = 2


class Copy:
    """A full checkout that one holder has. A holder that has lost it gets CopyLost."""

    def __init__(self, store: Store, manifest: Manifest, slot: Path, state: State, taken_over: bool) -> None:
        self.store, self.manifest, self.taken_over = store, manifest, taken_over
        self.path = slot / "files"
        self.base = EMPTY_TREE  # the tree of the user's folder that it descends from
        self.too_large: list[str] = []  # files that the last snapshot had to leave as they were
        self._slot, self._state = slot, state
        self._key, self._fence = slots.holder_of(slot)
        self._layers: list[Layer] = []
        self._may_hold_more = taken_over  # than its state says, until it is scanned
        self._lock = threading.RLock()

    @classmethod
    def take(
        cls,
        store: Store,
        manifest_id: str,
        tree: str,
        name: str,
        fence: int = 0,
        *,
        base: str,
        inherit: Sequence["str | Copy"] = (),
    ) -> "Copy":
        """A copy of `tree`, with the scratch that was kept under `name`.

        If an earlier holder of `name` left a copy, that is taken over as it is, which fences that holder out.
        `inherit` names other kept scratch to show, lowest first, or gives a live copy.
        """
        with store.locked():
            manifest, key = Manifest.load(store, manifest_id), slots.key_of(name)
            (store.root / "copies").mkdir(exist_ok=True)
            slot = slots.held(store, key, fence)
            left = _take_over(store, slot, manifest_id)
            copy = cls(store, manifest, slot, left or _take_free(store, slot), left is not None)
            try:
                copy._prepare(manifest_id, tree, base, inherit)
            except Exception:
                if copy._state.phase == "filling":
                    slots.discard(store, slot)
                raise
            return copy

    @property
    def tree(self) -> str:
        """Its files at the last snapshot."""
        return self._state.tree

    @property
    def layers(self) -> list[Layer]:
        """Those that can be mounted now. One is left out once an agent has put a link or a file in its way."""
        usable = []
        with self._opened() as folder:
            for layer in self._layers:
                lowers = [each for each in layer.lowers if each.exists() and os.path.realpath(each) == str(each)]
                mount_point = layer.path if lowers and lowers[0].is_dir() else layer.path.rpartition("/")[0]
                if lowers and _make_folder(folder, mount_point) and not layer.upper.is_symlink():
                    usable.append(layer._replace(lowers=lowers))
        return usable

    def snapshot(self, paths: Collection[str] | None = None) -> str:
        """Its files now. With `paths`, only those files and folders are read, ignored or not."""
        with self._opened() as folder:
            state = self._state
            with self.store.batch() as batch:
                scan = self._look(folder, paths)
                tree = scan.save(batch)
            state.tree, self.too_large = tree, scan.large
            self._note(scan, paths)
            state.save(self._slot)
            return tree

    def move_to(self, tree: str) -> None:
        """Makes its files those of another tree. What was written since the last snapshot is lost; scratch stays."""
        with self._opened() as folder, self.store.locked():
            self._look_unsaved(folder)
            state = self._state
            state.dirty += self.store.differences(state.tree, tree)
            state.tree, state.phase = tree, "moving"
            state.save(self._slot)
            self._finish_move(folder)

    def outdate(self, built_ns: int) -> bool:
        """Has a build that the user made at that time look older than the files that it may not have been made from.

        False if it did already.
        """
        state = self._state
        if built_ns + stamps.TICK < state.dated_ns:
            return False
        time.sleep(stamps.TICK / 1e9)  # a file with the build's own time would count as built
        started = stamps.now()
        with self._opened() as folder:
            for path in checkouts.unlike_users(self.store, self.manifest, state.tree, state.dated_ns):
                folder.touch(path)
            state.dated_ns = started
            state.save(self._slot)
        return True

    def release(self, *, keep_scratch: bool, scanned: bool = False) -> list[str]:
        """Gives it back, and returns the topmost paths of its scratch. It does nothing if the copy is already lost.

        `scanned` promises that nothing was written since the last snapshot.
        """
        with contextlib.suppress(CopyLost), self._opened() as folder, self.store.locked():
            state, is_reusable = self._state, True
            if not scanned or self._may_hold_more:
                is_reusable = self._look_unsaved(folder)
            found = scratch.of_copy(self.store, folder, state)
            found.empty = [path for path in found.empty if _is_empty(folder, path)]
            left_behind = scratch.left_behind(self.store, folder, found)
            own_folders = set(found.empty) - set(self.manifest.empty_folders) - set(state.layers)
            if keep_scratch and (found.paths or found.inherits or own_folders):
                scratch.put_aside(folder, found)
            else:
                scratch.drop(self.store, self._key)
            state.phase = "leaving"
            state.save(self._slot)
            scratch.publish(self.store, self._slot, self._key)
            if is_reusable:
                self._clean(folder)
                slots.give_back(self._slot)
            else:
                slots.discard(self.store, self._slot)
            return left_behind
        return []

    @contextlib.contextmanager
    def _opened(self) -> Iterator[disk.Folder]:
        state = self._slot / "state"
        with self._lock:
            try:
                state.stat()  # a write by a holder that was fenced out may have made the slot's folders again
                with disk.Folder(self.path, owns=True) as folder:
                    yield folder
            except OSError:
                if state.exists():
                    raise
                raise CopyLost from None

    def _prepare(self, manifest_id: str, tree: str, base: str, inherit: Sequence["str | Copy"]) -> None:
        store, state, self.base = self.store, self._state, base
        own = None if state.has_scratch_back else scratch.load(store, self._key)
        inherited = self._inherited([*state.inherits, *(own.inherits if own else [])], inherit)
        tree = state.tree if self.taken_over else tree
        changed = store.differences(base, tree)
        deleted = [path for path, (_, new) in changed.items() if new is None]
        with self._opened() as folder:
            disk.remove(self._slot / "work")
            self._layers, extras = layers.plan(store, self.manifest, self._slot, tree, inherited, deleted)
            state.layers = sorted({*state.layers, *(layer.path for layer in self._layers)})
            # No rule need name these: a virtualenv that was inherited is one.
            self.manifest.excluded |= {*state.layers, *extras} - set(self.manifest.crowded)
            for layer in self._layers:
                layer.work.mkdir(parents=True)
            if state.phase == "moving":
                self._finish_move(folder)
            if not self.taken_over:
                state.manifest, state.taken_ns = manifest_id, stamps.now()
                state.save(self._slot)
                self._fill(folder, tree, extras, [*inherited, *([own] if own else [])], changed)
                state.empty = [*self.manifest.empty_folders, *(own.empty if own else [])]
                state.written = own.written if own else []
                for path in state.empty:
                    _make_folder(folder, path)
                state.phase = "ready"
                state.save(self._slot)
            if own:
                scratch.bring_back(store, folder, state, self._key, own)
            if not self.taken_over:
                self._hide(folder, deleted)
            state.has_scratch_back = True
            state.save(self._slot)

    def _finish_move(self, folder: disk.Folder) -> None:
        state = self._state
        changed = checkouts.reset(self.store, folder, state, state.tree)
        self._forget(changed)
        self._hide(folder, changed)
        state.written, state.phase = sorted({*state.written, *changed}), "ready"
        state.save(self._slot)

    def _hide(self, folder: disk.Folder, paths: Collection[str]) -> None:
        """Of these paths, those that the tree has deleted must not show through from a layer."""
        store, shown = self.store, {layer.path for layer in self.layers}
        below = (path for path in paths if not shown.isdisjoint(parents_of(path)) and store.entry(self.base, path))
        checkouts.hide(folder, [path for path in below if checkouts.has_room(store, self.tree, path)])

    def _inherited(self, keys: list[str], inherit: Sequence["str | Copy"]) -> list[Scratch]:
        live = []
        for source in inherit:
            if isinstance(source, Copy):
                with source._opened() as folder:
                    live.append(scratch.of_copy(self.store, folder, source._state))
                keys += live[-1].inherits
            elif kept := scratch.load(self.store, key := slots.key_of(source)):
                keys += [*kept.inherits, key]
        found = {key: scratch.load(self.store, key) for key in keys if key != self._key}
        usable = {key: kept for key, kept in found.items() if kept and kept.paths}
        for key in usable:
            scratch.share(self.store, key)
        self._state.inherits = list(usable)
        return [*usable.values(), *live]

    def _fill(
        self, folder: disk.Folder, tree: str, extras: dict[str, Path], built: list[Scratch], changed: Collection[str]
    ) -> None:
        """Build tools trust times, so a file must look new unless it is what each build that it sees was made from."""
        store, state, started = self.store, self._state, stamps.now()
        is_new = state.tree == EMPTY_TREE
        has_builds = any(not layer.is_dependency for layer in self._layers) or bool(extras)
        os.fchmod(folder.at(""), disk.FOLDER_PERMISSIONS)
        checkouts.drop_extras(folder, state, extras)
        checkouts.reset(store, folder, state, tree, users_times=is_new or has_builds)
        checkouts.add_extras(folder, state, extras, file_limit(store))
        stale = set(changed)
        for each in built:
            stale.update(
                each.written, store.differences(each.tree, tree) if store.has(each.tree) else store.paths(tree)
            )
        if is_new:
            state.dated_ns = started
        elif checkouts.may_have_built(store, self.manifest, state.dated_ns):
            stale.update(checkouts.unlike_users(store, self.manifest, tree, state.dated_ns))
            state.dated_ns = started
        for path in sorted(stale - state.extras.keys()):
            folder.touch(path)

    def _look(self, folder: disk.Folder, paths: Collection[str] | None) -> Scan:
        scan = Scan(self.store, self.manifest, folder, self._state.tree)
        if paths is None:
            scan.look(self._slot / "stamps")
        else:
            scan.look_at(paths)
        return scan

    def _look_unsaved(self, folder: disk.Folder) -> bool:
        """Notes what differs from the last snapshot, without storing it. False if that is too much to list."""
        try:
            scan = self._look(folder, None)
        except TooLarge:
            return False
        self._note(scan, None)
        self._state.dirty += [*scan.suspects, *scan.deleted]
        return True

    def _note(self, scan: Scan, paths: Collection[str] | None) -> None:
        state = self._state
        if paths is None:
            state.dirty, state.left_out, state.junk, state.empty = [], [], [], []
            self._may_hold_more = False
        else:
            state.empty += {path.rstrip("/").rpartition("/")[0] for path in scan.named} - {"", *state.empty}
        self._forget([path for path in scan.suspects if path not in scan.large])
        state.written = sorted({*state.written, *checkouts.newer(scan.folder, scan.suspects, state.taken_ns)})
        state.dirty += [*scan.altered, *(path for path in scan.large if self.store.find(state.tree, path))]
        state.left_out += [*scan.left_out, *scan.large]
        state.junk += [*scan.private, *scan.special, *scan.unreadable]
        state.empty += scan.empty

    def _forget(self, paths: Collection[str]) -> None:
        """These are now the tree's, and so are the folders above them."""
        state, taken = self._state, {each for path in paths for each in (path, *parents_of(path))}
        state.extras = {path: known for path, known in state.extras.items() if path not in taken}

    def _clean(self, folder: disk.Folder) -> None:
        """Leaves only the tree's files and the user's ignored ones, or else notes the path for the next reset."""
        store, state = self.store, self._state
        for path in sorted({*state.layers, *state.left_out, *state.junk, *self.manifest.private}):
            if not checkouts.is_extra(folder, state, path):
                folder.remove(path)
                folder.remove_empty_parents(path)
                state.extras.pop(path, None)
                found = store.find(state.tree, path)
                state.dirty += [path, *(each for each, _ in store.entries(tree_of(found), f"{path}/"))] if found else []
        for path in sorted(state.empty, reverse=True):
            folder.remove_empty_parents(f"{path}/.")
        disk.remove(self._slot / "work")
        free = State(phase="free", tree=state.tree, dirty=state.dirty, extras=state.extras, dated_ns=state.dated_ns)
        free.save(self._slot)


def trim(store: Store, keep: int = _POOL_SIZE) -> None:
    """Frees all but the latest pooled copies."""
    for slot in slots.named(store, "free.")[keep:]:
        slots.discard(store, slot)
    slots.sweep(store)


def size_of(store: Store, manifest_id: str) -> int:
    """The bytes of one copy."""
    return Manifest.load(store, manifest_id).size


def _take_over(store: Store, slot: Path, manifest_id: str) -> State | None:
    key, fence = slots.holder_of(slot)
    while left := slots.named(store, f"held.{key}."):
        if slots.holder_of(left[0])[1] > fence:
            raise CopyLost
        for older in left[1:]:
            slots.discard(store, older)
        if slots.claim(left[0], slot):
            state = State.load(slot)
            if state and state.phase in ("ready", "moving") and state.manifest == manifest_id:
                disk.remove(slot / "kept")  # nothing was moved there yet
                return state
            if state and state.phase == "leaving":
                scratch.publish(store, slot, key)
            slots.discard(store, slot)
    return None


def _take_free(store: Store, slot: Path) -> State:
    for free in slots.named(store, "free."):
        if slots.claim(free, slot):
            if (state := State.load(slot)) and store.has(state.tree):
                state.phase = "filling"
                return state
            slots.discard(store, slot)
    (slot / "files").mkdir(parents=True)
    (state := State()).save(slot)
    return state


def _make_folder(copy: disk.Folder, path: str) -> bool:
    """False if a file or a link is in the way."""
    if path and any(copy.status(each) and not copy.is_folder(each) for each in (path, *parents_of(path))):
        return False
    copy.at(path, make=True)
    return True


def _is_empty(copy: disk.Folder, path: str) -> bool:
    return copy.is_folder(path) and not os.listdir(copy.at(path))  # noqa: PTH208
