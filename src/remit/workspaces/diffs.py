"""The difference between two trees, as a list of files and as a patch.

No git setting or attribute changes either. libgit2 makes only the hunks, since its diff of two trees reads all of both.
"""

import base64
import os
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from remit.workspaces import renames
from remit.workspaces.store import LINK, Entry, Store

if TYPE_CHECKING:
    import pygit2

_NO_BLOB = "0" * 40
_ESCAPES = {ord('"'): b'\\"', ord("\\"): b"\\\\", ord("\t"): b"\\t", ord("\n"): b"\\n"}


class _Change(NamedTuple):
    old_path: str
    path: str
    old: Entry | None
    new: Entry | None


def changes(store: Store, before: str, after: str) -> list[dict[str, Any]]:
    """Each changed file, with its status and its counts of lines. A binary file has no lines."""
    found = []
    for old_path, path, old, new in _changes(store, before, after):
        status = "renamed" if old_path != path else "modified" if old and new else "added" if new else "deleted"
        added, removed = _line_counts(store, old, new)
        change = {"path": readable(path), "status": status, "added": added, "removed": removed}
        found.append(change | ({"old_path": readable(old_path)} if old_path != path else {}))
    return found


def patch(store: Store, before: str, after: str) -> bytes:
    """What `git apply` takes."""
    parts: list[bytes] = []
    for change in _changes(store, before, after):
        old, new = change.old, change.new
        swapped = old and new and (old.mode == LINK) != (new.mode == LINK)  # git has no form for a change of type
        for each in [change._replace(new=None), change._replace(old=None)] if swapped else [change]:
            parts += _file_patch(store, each)
    return b"".join(parts)


def readable(path: str) -> str:
    """A path that JSON and databases take. Bytes that aren't UTF-8 are shown as escapes."""
    return os.fsencode(path).decode(errors="backslashreplace")


def is_binary(data: bytes) -> bool:
    return b"\0" in data


def _changes(store: Store, before: str, after: str) -> Iterator[_Change]:
    differences = store.differences(before, after)
    moved = renames.find(store, differences)
    sources = {path: old_path for old_path, path in moved.items()}
    for path, (_, new) in differences.items():
        if path not in moved:
            old_path = sources.get(path, path)
            yield _Change(old_path, path, differences[old_path][0], new)


def _contents(store: Store, old: Entry | None, new: Entry | None) -> tuple[bytes, bytes]:
    if old and new and old.blob == new.blob:
        return b"", b""
    return store.read(old.blob) if old else b"", store.read(new.blob) if new else b""


def _line_counts(store: Store, old: Entry | None, new: Entry | None) -> tuple[int, int]:
    before, after = _contents(store, old, new)
    if is_binary(before) or is_binary(after):
        return 0, 0
    if before and after:
        return _text_patch(before, after).line_stats[1:]
    added, removed = (data.count(b"\n") + (data[-1:] not in b"\n") for data in (after, before))
    return added, removed


def _text_patch(before: bytes, after: bytes) -> "pygit2.Patch":
    import pygit2

    return pygit2.Patch.create_from(before, after, flag=pygit2.enums.DiffOption.FORCE_TEXT)


def _file_patch(store: Store, change: _Change) -> Iterator[bytes]:
    old_path, path, old, new = change
    old_name, new_name = _quoted(f"a/{old_path}"), _quoted(f"b/{path}")
    yield b"diff --git %s %s\n" % (old_name, new_name)
    if old and new and old.mode != new.mode:
        yield b"old mode %o\nnew mode %o\n" % (old.mode, new.mode)
    elif new and not old:
        yield b"new file mode %o\n" % new.mode
    elif old and not new:
        yield b"deleted file mode %o\n" % old.mode
    if old_path != path:
        yield b"rename from %s\nrename to %s\n" % (_quoted(old_path), _quoted(path))
    if old and new and old.blob == new.blob:
        return
    before, after = _contents(store, old, new)
    binary = is_binary(before) or is_binary(after)
    blobs = [(entry.blob if entry else _NO_BLOB)[: None if binary else 7] for entry in (old, new)]
    yield f"index {'..'.join(blobs)}{f' {new.mode:o}' if old and new and old.mode == new.mode else ''}\n".encode()
    if binary:
        yield from (b"GIT binary patch\n", *_literal(after), *_literal(before))
    elif before != after:
        for sign, name in ((b"---", old and old_name), (b"+++", new and new_name)):
            yield b"%s %s%s\n" % (sign, name or b"/dev/null", b"\t" if name and b" " in name else b"")
        text = _text_patch(before, after).data
        yield text[text.index(b"\n@@ ") + 1 :]


def _literal(data: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data, 1)
    for start in range(0, len(packed), 52):
        line = packed[start : start + 52]
        yield b"%c%s\n" % (len(line) + (64 if len(line) <= 26 else 70), base64.b85encode(line, pad=True))
    yield b"\n"


def _quoted(path: str) -> bytes:
    name = os.fsencode(path)
    if path.isprintable() and _ESCAPES.keys().isdisjoint(name):
        return name
    return b'"%s"' % b"".join(_ESCAPES.get(c) or (b"%c" if 32 <= c < 127 else b"\\%03o") % c for c in name)
