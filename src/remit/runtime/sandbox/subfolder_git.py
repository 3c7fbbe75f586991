"""Git for a command that works in place in a subfolder of a repository. It sees one commit, of that folder alone."""

import contextlib
import os
import shlex
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from remit.runtime.sandbox import copy_git, git, mounts
from remit.runtime.sandbox.mounts import Mount, Surroundings
from remit.workspaces.repositories import Repository, repository_of, start_of

# For a sandbox that can't put a repository above the folder. GIT_DIR alone would capture those that tests make.
_WRAPPER = """#!/bin/sh
while [ "$1" = -C ] && [ $# -gt 1 ]; do cd "$2" || exit 128; shift 2; done
case " $* " in *" init "* | *" clone "*) exec {git} "$@" ;; esac
case "$(pwd -P)/" in {folder}/*)
    GIT_CEILING_DIRECTORIES={parent} {git} rev-parse --git-dir >/dev/null 2>&1 ||
        exec {git} --git-dir={made} --work-tree={folder} "$@"
esac
exec {git} "$@"
"""
_making = threading.Lock()


class _StandIn:
    """It lasts while it is cached, or a command uses it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="remit-git-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def plan(
    outside: Surroundings, folder: Path, inner: Iterable[Mount], exits: contextlib.ExitStack, *, can_mount: bool
) -> tuple[list[Mount], Path | None]:
    """The mounts, and a folder to put first on PATH. `inner` is what guards the folder's files."""
    outer = repository_of(folder)
    if outer is None or outer.top == folder:
        return [], None
    if outside.shows(outer.top):
        return list(mounts.repository(outer.top / ".git", outer.top)), None
    hidden = tuple(sorted(each.path for each in inner if each.kind == "replace" and ".git" not in each.path.parts))
    root, above = outer.top if can_mount else folder, copy_git.ignore_files_above(folder, outer)
    rules = [(outer.top, start_of(outer.common_dir / "info/exclude"))]
    rules += [] if can_mount else [(path.parent, start_of(path)) for path in reversed(above)]
    excluded = [*_rules_for(root, rules), *copy_git.patterns([*hidden, *(above if can_mount else ())], root), ""]
    with _making:
        made = _made(outer, folder, root, outer.head()[0], hidden, "\n".join(excluded))
    if made is None:
        return [], None
    exits.callback(id, made)  # which keeps it until the command has ended
    if not can_mount:
        return [Mount(made.path, "read")], made.path / "bin"
    return [Mount(outer.top / ".git", "read", source=made.path), *(Mount(path, "read") for path in above)], None


def _rules_for(root: Path, rules: Sequence[tuple[Path, bytes]]) -> Iterator[str]:
    """Ignore rules of the folders above, as they read from `root`."""
    for place, text in rules:
        lead = "".join(f"{name}/" for name in root.relative_to(place).parts)
        for line in os.fsdecode(text).splitlines():
            sign, rule = ("!", line[1:]) if line.startswith("!") else ("", line)
            if "/" not in rule.rstrip("/") or rule.startswith("**/"):
                yield line
            elif rule.lstrip("/").startswith(lead):
                yield f"{sign}/{rule.lstrip('/').removeprefix(lead)}"


@lru_cache(maxsize=8)
def _made(
    outer: Repository, folder: Path, root: Path, commit: str | None, hidden: Sequence[Path], excluded: str
) -> _StandIn | None:
    installed, made = git.find(folder), _StandIn()
    if not (installed and copy_git.extract(installed, outer, folder, commit, hidden, made.path, root=root)):
        return None
    (made.path / "info/exclude").write_bytes(os.fsencode(excluded))
    if root == folder:
        names = {"git": installed.program, "folder": folder, "parent": folder.parent, "made": made.path}
        (wrapper := made.path / "bin/git").parent.mkdir()
        wrapper.write_bytes(os.fsencode(_WRAPPER.format_map({key: shlex.quote(str(names[key])) for key in names})))
        wrapper.chmod(0o755)
    return made
