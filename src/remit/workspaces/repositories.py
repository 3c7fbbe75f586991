"""Finding and reading the user's git repository as plain files. An agent may have written it, so nothing in it runs."""

import contextlib
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Repository:
    top: Path
    git_dir: Path
    common_dir: Path  # differs from `git_dir` in a linked worktree

    def is_self_contained(self) -> bool:
        """Whether its commits are its own. Links and alternates could bring in those of any repository."""
        objects = self.common_dir / "objects"
        return not (os.path.lexists(objects / "info/alternates") or any(p.is_symlink() for p in objects.rglob("*")))

    def setting(self, section: str, key: str) -> str | None:
        """A value from its own config file. Includes aren't followed, since one could name any file."""
        text = os.fsdecode(start_of(self.common_dir / "config"))
        bodies = "\n".join(re.findall(rf"(?ims)^[ \t]*\[{section}\](.*?)(?=^[ \t]*\[|\Z)", text))
        values = re.findall(rf'(?im)^[ \t]*{key}[ \t]*=((?:"[^"\n]*"|[^"#;\n])*)', bodies)
        return values[-1].strip().replace('"', "").replace("\0", "") if values else None

    def head(self) -> tuple[str | None, str | None]:
        """The commit and the branch. There is no commit on a new branch, and no branch when HEAD is detached."""
        target = line_of(self.git_dir / "HEAD")
        if not target.startswith("ref: "):
            return _object_id(target), None
        ref = target.removeprefix("ref: ")
        if ref == "refs/heads/.invalid":  # the refs are in a reftable
            return None, None
        if not (commit := line_of(self.common_dir / ref)):
            packed = start_of(self.common_dir / "packed-refs", -1).partition(b" %s\n" % os.fsencode(ref))
            commit = os.fsdecode(packed[0].rpartition(b"\n")[2]) if packed[1] else ""
        return _object_id(commit), ref.removeprefix("refs/heads/")

    def tracked(self) -> Iterator[str]:
        """The paths in its index. libgit2 refuses a split or sparse index, and one of SHA-256 ids."""
        id_size = 32 if self.setting("extensions", "objectformat") == "sha256" else 20
        for file in (self.git_dir / "index", *self.git_dir.glob("sharedindex.*")):
            with contextlib.suppress(ValueError, IndexError, struct.error):  # git can't read it either
                yield from _index_paths(start_of(file, -1), id_size)


def repository_of(folder: Path) -> Repository | None:
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)
    if top is None:
        return None
    marker = top / ".git"
    if marker.is_dir() and not marker.is_symlink():
        return Repository(top, marker, marker) if line_of(marker / "HEAD") else None
    # A worktree or a submodule. Anyone can point at a repository, so it counts only if that points back.
    git_dir = Path(os.path.realpath(top / line_of(marker).removeprefix("gitdir: ")))
    if not line_of(git_dir / "HEAD"):
        return None
    if git_dir.parent.name == "worktrees" and os.path.realpath(git_dir / line_of(git_dir / "gitdir")) == str(marker):
        return Repository(top, git_dir, git_dir.parent.parent)
    submodule = Repository(top, git_dir, git_dir)
    tree = submodule.setting("core", "worktree")
    return submodule if tree and os.path.realpath(git_dir / tree) == str(top) else None


def is_plain(path: Path) -> bool:
    return os.path.realpath(path) == str(path) and (os.path.isfile(path) or os.path.isdir(path))  # noqa: PTH112, PTH113


def start_of(path: Path, size: int = 1_000_000) -> bytes:
    with contextlib.suppress(OSError):
        if is_plain(path):
            with path.open("rb") as file:
                return file.read(size)
    return b""


def line_of(path: Path) -> str:
    return os.fsdecode(start_of(path, 4096).partition(b"\n")[0]).strip().replace("\0", "")


def _object_id(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text) else None


def _index_paths(data: bytes, id_size: int) -> Iterator[str]:
    signature, version, count = struct.unpack_from(">4sII", data)
    at, path = 12, b""
    for _ in range(count if signature == b"DIRC" else 0):
        start, flags = at, at + 40 + id_size
        at = flags + (4 if data[flags] & 0x40 else 2)
        if version == 4:  # a path is stored as how much to cut from the last one, and what to add
            cut = data[at] & 127
            while data[at] & 128:
                at += 1
                cut = (cut + 1) << 7 | data[at] & 127
            end = data.index(0, at + 1)
            path, at = path[: len(path) - cut] + data[at + 1 : end], end + 1
        else:
            end = data.index(0, at)
            path, at = data[at:end], start + (end - start + 8) // 8 * 8
        yield os.fsdecode(path)
