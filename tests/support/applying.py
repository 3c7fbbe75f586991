"""Changes to apply, and what a folder holds."""

import os
import stat
from typing import NamedTuple

from remit.settings import Settings
from remit.workspaces import applying, snapshots
from remit.workspaces.store import EXECUTABLE, FILE, LINK, Entry, Store

LINES = "".join(f"line {number}\n" for number in range(30))


class Link(str):
    pass


class Script(str):
    pass


def held(folder):
    """Every file, link and folder, with its content and permissions."""
    found = {}
    for top, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (folder / top / name for name in folders + files):
            mode = path.lstat().st_mode
            content = Link(path.readlink()) if path.is_symlink() else path.read_bytes() if stat.S_ISREG(mode) else None
            found[str(path.relative_to(folder))] = content, stat.S_IMODE(mode)
    return found


def edited(store, tree, files):
    def entry(content):
        mode = {Link: LINK, Script: EXECUTABLE}.get(type(content), FILE)
        return Entry(mode, store.write(content if isinstance(content, bytes) else content.encode()))

    return store.edited(tree, {path: None if content is None else entry(content) for path, content in files.items()})


class Change(NamedTuple):
    store: Store
    manifest: str
    base: str
    head: str

    @classmethod
    def of(cls, folder, files):
        """From the folder as it is now. None deletes a file."""
        store = Store(Settings.load(), "someone", folder)
        manifest, base = snapshots.first(store)
        return cls(store, manifest, base, edited(store, base, files))

    def apply(self, name="apply"):
        with applying.locked(self.store) as folder:
            return folder.apply(name, self.manifest, self.base, self.head)

    def undo(self):
        return self._replace(base=self.head, head=self.base).apply("undo")
