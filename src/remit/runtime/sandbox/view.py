"""Where the working folder's files really are, for a run that has a private copy.

Agents know every file by its path in the working folder. On the host it is in the copy, or in a layer: an ignored
folder, which is the user's own with what commands wrote laid over it. This reads layers as the kernel's overlays do,
so that the file tools and commands agree.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from remit.workspaces import layer_marks

if TYPE_CHECKING:
    from remit.workspaces.copies import Copy, Layer

_MAX_LINKS = 40


class View:
    """Without a copy, every path is where it seems to be. Paths that are passed in have their links resolved."""

    def __init__(self, folder: Path, copy: "Copy | None" = None) -> None:
        self.folder, self.copy = folder, copy
        self.root = copy.path.resolve() if copy else folder
        layers = copy.layers if copy else ()
        self.layers = {folder / each.path: each for each in layers}
        self._layer_starts = tuple(f"{path}/" for path in self.layers)

    def layer_of(self, path: Path) -> "Layer | None":
        if not f"{path}/".startswith(self._layer_starts):  # quickly, since a walk asks for each folder
            return None
        return next((self.layers[each] for each in (path, *path.parents) if each in self.layers), None)

    def own(self, path: Path) -> Path:
        """Where a write to it goes."""
        return self.root / path.relative_to(self.folder) if self.copy else path

    def places(self, path: Path) -> list[Path]:
        """What it is made of, topmost first. Only a layer's folders have several, and only its paths have none."""
        layer = self.layer_of(path)
        if layer is None or not (upper := self.root / layer.path).parent.is_dir():
            return [self.own(path)]
        # A live copy's agent, or the user, may have put a link on the way since.
        lowers = [each for each in reversed(layer.lowers) if os.path.realpath(each) == str(each)]
        is_file = bool(lowers) and lowers[-1].is_file()  # the copy then holds at most its mount point
        found = _showing(lowers if is_file else [upper, *lowers])
        for part in path.relative_to(self.folder / layer.path).parts:
            found = _showing(each / part for each in found)
        return found

    def locate(self, path: Path) -> Path:
        """Where to read it. What a layer lacks may have a deletion mark in the copy, so it is looked for elsewhere."""
        return next(iter(self.places(path)), None) or self._nowhere / path.relative_to(self.folder)

    @property
    def _nowhere(self) -> Path:
        return self.root.with_name(f"{self.root.name}.absent")

    def path_of(self, located: Path) -> Path:
        """The reverse of `locate`."""
        if self.copy is None:
            return located
        for top in (self.root, self._nowhere):
            if located.is_relative_to(top):
                return self.folder / located.relative_to(top)
        sources = {lower: path for path, layer in self.layers.items() for lower in layer.lowers}
        lower = next(each for each in (located, *located.parents) if each in sources)
        return sources[lower] / located.relative_to(lower)

    def resolve(self, path: Path) -> Path:
        """Any absolute path with its links followed, as a command would follow them."""
        if self.copy is None:
            return path.resolve()
        reached, parts, links = Path("/"), list(reversed(path.parts)), 0
        while parts:
            step = reached.parent if (part := parts.pop()) == ".." else reached / part
            if not (found := self.locate(step) if step.is_relative_to(self.folder) else step).is_symlink():
                reached = step
            elif (links := links + 1) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            else:
                parts += reversed(found.readlink().parts)
        if "\0" in str(reached):
            raise ValueError(path)
        return reached

    def is_plain(self, path: Path) -> bool:
        """Whether it is in the folder, with no link on the way."""
        with contextlib.suppress(OSError, RuntimeError):
            return path.is_relative_to(self.folder) and self.resolve(path) == path
        return False

    def entries(self, path: Path) -> dict[str, os.DirEntry[str]]:
        """A folder's entries. A layer is among those of its parent only once it has been mounted or written to."""
        found: dict[str, os.DirEntry[str]] = {}
        for place in reversed(self.places(path) or [self.locate(path)]):
            with os.scandir(place) as entries:
                found |= {entry.name: entry for entry in entries}
        if self.layer_of(path) is None:
            return found
        plain = {name for name, entry in found.items() if entry.is_file() or entry.is_dir()}
        return {
            name: entry
            for name, entry in found.items()
            if name in plain or not layer_marks.is_deletion(entry.stat(follow_symlinks=False))
        }

    def take_over(self, path: Path) -> Path:
        """Give the copy a file of its own at that path, like the one that shows there, if any. Returns its place."""
        own, shown = self.own(path), self.locate(path)
        if shown == own or path == self.folder:
            return own
        self.make_folder(path.parent)
        if os.path.lexists(shown):
            shutil.copy2(shown, own, follow_symlinks=False)
        else:
            own.unlink(missing_ok=True)  # a deletion mark
        return own

    def make_folder(self, path: Path) -> None:
        if self.layer_of(path) is None:
            self.own(path).mkdir(parents=True, exist_ok=True)
            return
        self.make_folder(path.parent)
        own = self.own(path)
        if was_deleted := os.path.lexists(own) and layer_marks.is_deletion(own.lstat()):
            own.unlink()
        own.mkdir(exist_ok=True)
        if was_deleted:
            layer_marks.mark_opaque(own)

    def remove(self, path: Path) -> None:
        """A file, a link, or a folder in which nothing shows."""
        own = self.own(path)
        if own.is_dir() and not own.is_symlink():
            shutil.rmtree(own) if self.layer_of(path) else own.rmdir()  # in a layer it may hold deletion marks
        else:
            own.unlink(missing_ok=bool(self.layer_of(path)))
        self.hide(path)

    def hide(self, path: Path) -> None:
        """After its own file is gone, keep the one below it from showing."""
        if self.layer_of(path) and self.places(path):
            self.make_folder(path.parent)
            layer_marks.mark_deleted(self.own(path))


def _showing(stack: Iterable[Path]) -> list[Path]:
    """Of the namesakes in a stack of folders, topmost first, those that show."""
    found: list[Path] = []
    for path in stack:
        try:
            status = path.lstat()
        except OSError:
            continue
        if not stat.S_ISDIR(status.st_mode):
            return found or ([] if layer_marks.is_deletion(status) else [path])
        found.append(path)
        if layer_marks.is_opaque(path):
            break
    return found
