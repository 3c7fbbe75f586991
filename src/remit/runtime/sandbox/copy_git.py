"""What git sees in a private copy: the user's repositories, read-only, with the attempt's files as their changes."""

import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from remit.runtime.sandbox import git, mounts
from remit.runtime.sandbox.git import Git
from remit.runtime.sandbox.mounts import Mount, Surroundings
from remit.runtime.sandbox.view import View
from remit.workspaces.repositories import Repository, is_plain

_Rules = Sequence[tuple[str, str]]  # as in a manifest: the global ignore file, info/exclude, and any others
_SECONDS = 120
_AUTHOR = {f"GIT_{who}_{part}": "Remit" for who in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}


def plan(view: View, outside: Surroundings, private: Sequence[Mount]) -> list[Mount]:
    """`private` is what hides and guards the private files of the user's folder. Each `.git` comes before its parts."""
    assert view.copy
    folder, manifest = view.folder, view.copy.manifest
    found = [each for each in private if ".git" in each.path.relative_to(folder).parts]
    if (installed := git.find(folder)) is None:
        return found
    hidden = {each.path for each in private if each.kind == "replace" and each not in found}
    hidden |= {folder / name for name in manifest.private if not name.endswith(".git")}
    if (outer := manifest.repository) and outer.top != folder and not outside.shows(outer.top):
        found += _of_subfolder(view, installed, outer, hidden)
    elif outer:
        found += mounts.repository(outer.top / ".git", outer.top) if outer.top != folder else []
        if _is_shown(outer, folder, outside):
            found += _at_the_base(outer, manifest.commit, hidden, manifest.outer_rules[""])
    for name, nested in manifest.nested.items():
        if _is_shown(nested, folder, outside):
            within = {path for path in hidden if path.is_relative_to(nested.top)}
            found += _at_the_base(nested, None, within, manifest.outer_rules[f"{name}/"])
    return found


def _is_shown(found: Repository, folder: Path, outside: Surroundings) -> bool:
    return found.git_dir.is_relative_to(folder) or outside.shows(found.git_dir)


def _at_the_base(repository: Repository, commit: str | None, hidden: Collection[Path], rules: _Rules) -> list[Mount]:
    """Neither a commit that the user has made since, nor a file that is hidden, is a change of the attempt's."""
    watched = [repository.git_dir / name for name in ("index", "HEAD", "logs/HEAD")]
    found = _excluding(repository.common_dir, repository.top, hidden, rules)
    if not (is_plain(watched[0]) and (commit or hidden)):
        return found
    version = tuple(path.stat().st_ctime_ns for path in watched if path.exists())
    names = tuple(sorted(str(path.relative_to(repository.top)) for path in hidden))
    return found + _stand_ins(repository, commit, names, version)


def _excluding(
    git_dir: Path, top: Path, paths: Collection[Path], rules: _Rules, source: Path | None = None
) -> list[Mount]:
    """Has git ignore the paths. It also gets the user's global rules, since the sandbox hides the file they are in."""
    if not ((file := (source or git_dir) / "info/exclude").is_file() and is_plain(file)):
        return []
    # Later rules are .gitignore files, which it sees.
    lines = [*(text for _, text in rules[:2]), *patterns(paths, top), ""]
    return [Mount(git_dir / "info/exclude", "replace", os.fsencode("\n".join(lines)))]


def patterns(paths: Collection[Path], top: Path) -> list[str]:
    """Ignore rules for exactly those paths."""
    return sorted(re.sub(r"[\\*?[ ]", r"\\\g<0>", f"/{path.relative_to(top)}").replace("\n", "?") for path in paths)


def ignore_files_above(folder: Path, outer: Repository) -> list[Path]:
    above = [each / ".gitignore" for each in folder.parents if each.is_relative_to(outer.top)]
    return [path for path in above if path.is_file() and not path.is_symlink()]


@lru_cache(maxsize=16)
def _stand_ins(repository: Repository, commit: str | None, names: Sequence[str], _version: object) -> list[Mount]:
    installed, top = git.find(repository.top), repository.top
    assert installed
    with git.opened(installed, top, repository) as asked, tempfile.TemporaryDirectory() as folder:
        index, found = Path(folder, "index"), []
        shutil.copy2(repository.git_dir / "index", index)
        asked = replace(asked, env=asked.env | {"GIT_INDEX_FILE": str(index)})
        moved = commit and (asked.ask(top, "rev-parse", "HEAD") or commit).strip() != commit
        if moved and asked.ask(top, "read-tree", str(commit)) is not None:
            found.append(Mount(repository.git_dir / "HEAD", "replace", f"{commit}\n".encode()))
        if _overlook(asked, top, names) or found:
            found.append(Mount(repository.git_dir / "index", "replace", index.read_bytes()))
        return found


def _overlook(asked: Git, top: Path, names: Sequence[str]) -> bool:
    """Have the index take those of the files that it tracks as unchanged. Whether there were any."""
    tracked = names and asked.ask(top, "--literal-pathspecs", "ls-files", "-z", "--", *names)
    words = ("update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin")
    return bool(tracked) and asked.ask(top, *words, stdin=str(tracked)) is not None


def _of_subfolder(view: View, installed: Git, outer: Repository, hidden: Collection[Path]) -> list[Mount]:
    """The real repository would show all the other folders' files. This one has one commit, of this folder alone."""
    assert view.copy
    commit = view.copy.manifest.commit
    home = view.root.with_name(f"{view.root.name}.git")
    rules = ignore_files_above(view.folder, outer)
    if not (made := home / (commit or "unborn")).exists():
        shutil.rmtree(home, ignore_errors=True)
        (draft := home / "draft").mkdir(parents=True)
        if not extract(installed, outer, view.folder, commit, hidden, draft, root=outer.top):
            return []
        draft.rename(made)
    excluded = _excluding(outer.top / ".git", outer.top, [*hidden, *rules], view.copy.manifest.outer_rules[""], made)
    return [Mount(outer.top / ".git", "read", source=made), *excluded, *(Mount(path, "read") for path in rules)]


def extract(
    installed: Git,
    outer: Repository,
    folder: Path,
    commit: str | None,
    hidden: Collection[Path],
    target: Path,
    *,
    root: Path,
) -> bool:
    """Make a repository of the folder's part of a commit, with paths that start from `root`."""
    top, prefix = root, [f"--prefix={folder.relative_to(root)}/"] if root != folder else []
    with git.opened(installed, top, outer) as asked:
        for name in ("objects/pack", "refs", "info"):
            (target / name).mkdir(parents=True)
        shutil.copyfile(Path(asked.env["GIT_DIR"], "config"), target / "config")
        (target / "info/exclude").touch()  # a mount point
        # New objects go to the target, and the user's are only read.
        own = {"GIT_INDEX_FILE": str(target / "index"), "GIT_OBJECT_DIRECTORY": str(target / "objects")}
        borrowed = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{asked.env['GIT_DIR']}/objects"}
        asked = replace(asked, env=asked.env | own | borrowed | _AUTHOR, seconds=_SECONDS)
        if commit:
            asked.ask(top, "read-tree", *prefix, f"{commit}:{folder.relative_to(outer.top)}")  # it may be untracked
        _overlook(asked, top, [str(path.relative_to(top)) for path in hidden])
        tree = (asked.ask(top, "write-tree") or "").strip()
        message = f"This folder at {commit}" if commit else "No commit yet"
        head = asked.ask(top, "commit-tree", "--no-gpg-sign", "-m", message, tree)
        if not (head and asked.ask(top, "pack-objects", "-q", "--revs", f"{target}/objects/pack/pack", stdin=head)):
            return False
    (target / "HEAD").write_bytes(os.fsencode(head))
    return True
