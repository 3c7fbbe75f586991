"""The mounts that show a private copy at the working folder's path.

An agent can leave a link or a file at any mount point. A mount whose way isn't plain is left out, which uncovers
nothing: the copy holds no private files of its own.
"""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from remit.domain.private_files import is_private
from remit.runtime.sandbox import copy_git, mounts
from remit.runtime.sandbox.mounts import Mount, Surroundings
from remit.runtime.sandbox.view import View
from remit.workspaces import host

if TYPE_CHECKING:
    from remit.workspaces.copies import Layer

_MOST_COPIED_FILES, _MOST_COPIED_BYTES = 2000, 100_000_000


def plan(
    outside: Surroundings,
    view: View,
    protected: Sequence[str],
    exits: contextlib.ExitStack,
    *,
    writable: bool,
    overlaps: bool,
) -> list[Mount]:
    """`exits` must outlast the command. One that `overlaps` is still running while others start in the same copy."""
    folder = view.folder
    matches = (folder / each.relative_to(view.root) for each in mounts.protected_paths(view.root, protected))
    frozen = [each for each in (*matches, *outside.inside) if view.is_plain(each) and view.locate(each).exists()]
    frozen = mounts.outermost(frozen)
    pins = [Mount(path, "pin", source=view.places(path)[-1]) for path in frozen if path not in view.layers]
    layers = [
        mount
        for path, layer in view.layers.items()
        for mount in _layer(view, layer, exits, writable=writable and not any(map(path.is_relative_to, frozen)))
    ]
    assert view.copy
    # Elsewhere the copy has only what the base had, but a layer shows the user's folder as it is now.
    in_layers = [each for mount in layers if mount.path.is_dir() for each in mounts.private_files(mount.path, outside)]
    at_base = (folder / name for name in view.copy.manifest.private)
    private = mounts.guards([*at_base, *in_layers], folder, outside)
    repositories = copy_git.plan(view, outside, private)
    covers = [mount for mount in private if ".git" not in mount.path.relative_to(folder).parts]
    covers += [mounts.cover(path) for path in outside.hidden if _is_needed(view, outside, path)]
    guards = [each for each in (*repositories, *covers) if _prepare(view, each)]
    # The user's own, such as programs under a home's hidden dot folders.
    lent = [Mount(path, "read") for path in outside.inside if not outside.hidden.isdisjoint(path.parents)]
    # A very large file's mount point would be a false file elsewhere. A layer's way must not turn into a link between
    # its check here and its mount.
    fixed = [each for each in layers if overlaps or each.kind == "pin"]
    fixed += [each for each in pins if each.source and each.source.is_dir()]
    anchors = mounts.anchors(folder, fixed, [*pins, *layers, *guards]) if writable else []
    return [
        Mount(folder, "write" if writable else "read", source=view.root),
        *(replace(each, source=view.own(each.path)) for each in anchors),
        *layers,
        *pins,
        *guards,
        *lent,
    ]


def outdate_builds(view: View, outside: Surroundings) -> bool:
    """A layer shows what the user builds meanwhile, which make or cargo would take for a build of the copy's files.

    Whether there was such a build since the last call.
    """
    assert view.copy
    builds = [view.folder / each.path for each in view.copy.layers if not each.is_dependency]
    latest = max((mounts.last_change(path, outside) for path in builds), default=0)
    return bool(latest) and _has_overlays(view) and view.copy.outdate(latest)


def take_over_small_layers(view: View, outside: Surroundings) -> None:
    """A mount point can't be removed, so a check such as `rm -rf dist && make` needs a plain folder."""
    files, size = _MOST_COPIED_FILES, _MOST_COPIED_BYTES
    for top, layer in list(view.layers.items()):
        if layer.is_dependency or not (view.is_plain(top) and view.locate(top).is_dir() and _has_overlays(view)):
            continue
        with contextlib.suppress(OSError):  # it is then mounted as usual
            found = dict(islice(_contents(view, top), files + 1))
            needed = sum(entry.stat(follow_symlinks=False).st_size for entry in found.values())
            is_secret = any(is_private(path.name) or path in outside.hidden for path in (top, *found))
            if len(found) <= files and needed <= size and not is_secret:
                _take_over(view, found)
                for path in view.own(top).rglob("*"):
                    if stat.S_ISCHR(path.lstat().st_mode):  # a deletion mark
                        path.unlink()
                files, size = files - len(found), size - needed
                del view.layers[top]


def _contents(view: View, folder: Path, *, users: bool = True) -> Iterator[tuple[Path, os.DirEntry[str]]]:
    for name, entry in view.entries(folder).items():
        if users or Path(entry) != folder / name:
            yield folder / name, entry
            if entry.is_dir(follow_symlinks=False):
                yield from _contents(view, folder / name, users=users)


def _take_over(view: View, contents: dict[Path, os.DirEntry[str]]) -> None:
    for path, entry in contents.items():
        if entry.is_dir(follow_symlinks=False):
            view.make_folder(path)
        else:
            view.take_over(path)


def _has_overlays(view: View) -> bool:
    return view.copy is not None and host.has_overlays(view.copy.store.root.parent)


def _layer(view: View, layer: "Layer", exits: contextlib.ExitStack, *, writable: bool) -> Iterator[Mount]:
    path = view.folder / layer.path
    upper = view.own(path)
    if not (view.is_plain(path) and upper.parent.is_dir()):
        return  # the agent has removed or replaced what it was in
    lowers = [each for each in reversed(view.places(path)) if each != upper]
    if not lowers:
        return
    if lowers[0].is_file():
        if not os.path.lexists(upper):
            upper.touch()
        yield from [Mount(path, "pin", source=lowers[0])] if upper.is_file() and not upper.is_symlink() else []
        return
    upper.mkdir(exist_ok=True)
    if not _has_overlays(view) or upper.is_relative_to(lowers[0]):
        if not (layer.is_dependency or any(upper.iterdir())):
            with contextlib.suppress(OSError):
                _take_over(view, dict(_contents(view, path, users=False)))  # the scratch that it inherits
        if layer.is_dependency or not writable:
            yield Mount(path, "pin", source=lowers[0] if layer.is_dependency else upper)
    elif writable:
        # The kernel clears an overlay's work folder when it mounts it, so no two commands can share one.
        layer.work.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(dir=layer.work))
        exits.callback(_remove, work)
        yield Mount(path, "overlay", source=upper, lowers=lowers, work=work)
    else:
        yield Mount(path, "overlay", lowers=[*lowers, upper])


def _remove(work: Path) -> None:
    with contextlib.suppress(OSError):
        (work / "work").chmod(0o700)  # the kernel leaves it closed to all
    shutil.rmtree(work, ignore_errors=True)


def _is_needed(view: View, outside: Surroundings, hidden: Path) -> bool:
    if not hidden.is_relative_to(view.folder):
        return False
    return view.locate(hidden).exists() or any(path.is_relative_to(hidden) for path in outside.inside)


def _prepare(view: View, mount: Mount) -> bool:
    """Whether the mount can be made. Its mount point is made here, since a copy may be mounted read-only."""
    path = mount.path
    if not path.is_relative_to(view.folder):
        return True
    if ".git" in path.relative_to(view.folder).parts[:-1]:  # it can be made if that `.git` was mounted
        marker = next(each for each in path.parents if each.name == ".git")
        return view.is_plain(marker) and view.locate(marker).is_dir()
    if not (view.is_plain(path) and view.locate(path.parent).is_dir()):
        return False
    is_folder = mount.kind == "empty" or (mount.kind != "replace" and path.is_dir())
    found = view.locate(path)
    if not (found.exists() or view.layer_of(path)):
        with contextlib.suppress(OSError):
            found.mkdir() if is_folder else found.touch()
    return found.is_dir() if is_folder else found.is_file()
