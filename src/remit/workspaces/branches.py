"""The user's repository: whether it is fit for an automatic apply, and committing a change to a new branch.

Only objects and the new ref are written. No hook or filter runs, since no git program does.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pygit2
from pygit2.enums import FileMode, RepositoryOpenFlag

from remit.domain.errors import Conflict, Invalid
from remit.domain.text import one_line
from remit.workspaces.diffs import readable
from remit.workspaces.manifests import Manifest
from remit.workspaces.repositories import Repository
from remit.workspaces.store import LINK, Entry, Store, parents_of

_UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase or `git am`",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "sequencer": "a cherry-pick or revert",
    "BISECT_LOG": "a bisection",
}
_CONVERSIONS = ("filter", "working-tree-encoding")
_FILLED_ID = re.compile(rb"\$Id:[^$\n]*\$")
_NAMED = 20


class Step(NamedTuple):
    title: str
    before: str
    after: str
    when: datetime


class Branch(NamedTuple):
    tip: str
    commits: int
    is_new: bool


def reason_to_hold(store: Store, manifest_id: str) -> str | None:
    """Why a change shouldn't be applied unasked: the user has turned to other work in the repository."""
    manifest = Manifest.load(store, manifest_id)
    if (repository := manifest.repository) is None:
        return None
    if doing := next((what for name, what in _UNDER_WAY.items() if (repository.git_dir / name).exists()), None):
        return f"{doing} is under way in the repository"
    commit, branch = repository.head()
    if branch == manifest.branch and (branch or commit == manifest.commit):
        return None
    was, now = (name or f"commit {str(at)[:7]}" for name, at in ((manifest.branch, manifest.commit), (branch, commit)))
    return readable(f"the repository has gone from {was} to {now}")


def create(store: Store, manifest_id: str, name: str, whole: Step, tasks: Sequence[Step], began: datetime) -> Branch:
    """The base's commit, the user's uncommitted edits to the changed paths, and then a commit for each task."""
    manifest = Manifest.load(store, manifest_id)
    if manifest.repository is None:
        raise Invalid(f"{store.folder} is not in a git repository, so it has no branches. Leave out the branch.")
    repository, change = _open(store, manifest.repository), store.differences(whole.before, whole.after)
    ref = _checked_ref(repository, name)
    try:
        history = _History(store, repository, manifest.commit)
        history.refuse_unfit(change)
        history.commit(
            "Uncommitted edits that the work started from", began, {p: old for p, (old, _) in change.items()}
        )
        for task in tasks:
            own = store.differences(task.before, task.after)
            history.commit(task.title, task.when, {path: new for path, (_, new) in own.items() if path in change})
        history.commit(whole.title, whole.when, {path: new for path, (_, new) in change.items()})
        if not history.commits:
            raise Conflict(
                "The change is only one of line endings, which the repository ignores. Leave out the branch."
            )
        if (existing := repository.references.get(ref)) is None:
            repository.references.create(ref, history.parents[0])
        elif existing.target != history.parents[0]:
            raise Invalid(f"There is already a branch {name}, with other commits. Choose another name.")
    except (pygit2.GitError, OSError, KeyError, ValueError) as error:
        raise Conflict(f"The branch can't be made ({error}). Apply the change, and commit it with git.") from None
    return Branch(str(history.parents[0]), history.commits, existing is None)


def _open(store: Store, found: Repository) -> pygit2.Repository:
    try:
        return pygit2.Repository(str(found.top), RepositoryOpenFlag.NO_SEARCH)
    except pygit2.GitError as error:
        raise Invalid(f"The repository of {store.folder} can't be opened ({error}). Leave out the branch.") from None


def _checked_ref(repository: pygit2.Repository, name: str) -> str:
    ref = f"refs/heads/{name}"
    if (
        name in ("HEAD", "@")
        or name.startswith("-")
        or not (name.isprintable() and pygit2.reference_is_valid_name(ref))
    ):
        raise Invalid(f"{name[:80]!r} is not a name that git takes for a branch. Use one such as remit/fix-tests.")
    if repository.references["HEAD"].target == ref:  # it may have no commit yet
        raise Invalid(f"{name} is the branch that the folder is on. Choose another name.")
    for other in repository.branches.local:
        if other.startswith(f"{name}/") or name.startswith(f"{other}/"):
            raise Invalid(f"Git can't have a branch {name} beside the branch {other}. Choose another name.")
    return ref


class _History:
    """Commits on top of the base's. Paths are given relative to the folder, which may lie deep in the repository."""

    def __init__(self, store: Store, repository: pygit2.Repository, start: str | None) -> None:
        self._store, self._repository = store, repository
        self._prefix = "".join(
            f"{part}/" for part in store.folder.relative_to(Path(repository.workdir).resolve()).parts
        )
        self.parents = [pygit2.Oid(hex=start)] if start else []
        empty = repository.TreeBuilder().write
        self._start = self._tree = (
            repository[start].peel(pygit2.Tree) if start else repository[empty()].peel(pygit2.Tree)
        )
        self._committed: dict[str, Entry | None] = {}
        self._first_modes: dict[str, int] = {}
        self.commits = 0

    def refuse_unfit(self, paths: Iterable[str]) -> None:
        unfit = [readable(f"{path} {why}") for path in sorted(paths) if (why := self._unfit(path))]
        if unfit:
            more = f"; and {len(unfit) - _NAMED:,} more" if len(unfit) > _NAMED else ""
            raise Invalid(
                f"No branch was made: {'; '.join(unfit[:_NAMED])}{more}. Apply the change, and commit it with git."
            )

    def _unfit(self, path: str) -> str | None:
        if readable(path) != path:
            return "has a name that isn't UTF-8"
        for above in parents_of(path):
            known = _at(self._start, self._prefix + above)
            if (known is not None and known.filemode == FileMode.COMMIT) or os.path.lexists(
                self._store.folder / above / ".git"
            ):
                return f"lies in the submodule or nested repository {above}"
        for name in _CONVERSIONS:
            if isinstance(value := self._attribute(path, name), str):
                return f"has the attribute {name}={value}, which Remit doesn't run"
        return None

    def commit(self, title: str, when: datetime, entries: Mapping[str, Entry | None]) -> None:
        """Nothing, if that is how these paths already are."""
        fresh = {path: entry for path, entry in entries.items() if self._committed.get(path, "") != entry}
        self._committed |= fresh
        edits = {self._prefix + path: entry and self._as_committed(path, entry) for path, entry in fresh.items()}
        tree = self._repository[self._edited(self._tree, edits).write()].peel(pygit2.Tree)
        if tree.id != self._tree.id:
            who = pygit2.Signature(*self._identity(), int(when.timestamp()), 0)
            message = f"{one_line(title, 200)}\n"
            self.parents = [self._repository.create_commit(None, who, who, message, tree.id, self.parents)]
            self._tree, self.commits = tree, self.commits + 1

    def _edited(
        self, tree: pygit2.Object | None, edits: Mapping[str, tuple[pygit2.Oid, int] | None]
    ) -> pygit2.TreeBuilder:
        tree = tree if isinstance(tree, pygit2.Tree) else None
        builder = self._repository.TreeBuilder() if tree is None else self._repository.TreeBuilder(tree)
        below: dict[str, dict[str, tuple[pygit2.Oid, int] | None]] = {}
        for path, edit in edits.items():
            name, _, rest = path.partition("/")
            if rest:
                below.setdefault(name, {})[rest] = edit
            elif edit:
                builder.insert(name, *edit)
            elif (old := builder.get(name)) is not None and old.filemode != FileMode.TREE:
                builder.remove(name)
        for name, inner in below.items():
            if edits.get(name):
                continue  # a file has taken the folder's place
            old = builder.get(name)
            if len(folder := self._edited(old, inner)):
                builder.insert(name, folder.write(), FileMode.TREE)
            elif old is not None and old.filemode == FileMode.TREE:
                builder.remove(name)
        return builder

    def _as_committed(self, path: str, entry: Entry) -> tuple[pygit2.Oid, int]:
        """The blob and mode that `git add` would record."""
        data, mode, known = self._store.read(entry.blob), entry.mode, _at(self._start, self._prefix + path)
        if mode != LINK:
            had = known.data if isinstance(known, pygit2.Blob) else b""
            data = data.replace(b"\r\n", b"\n") if b"\r\n" in data and self._wants_lf(path, data, had) else data
            data = _FILLED_ID.sub(b"$Id$", data) if self._attribute(path, "ident") is True else data
            untouched = self._first_modes.setdefault(path, mode) == mode
            if untouched and isinstance(known, pygit2.Blob) and self._setting("core.filemode") == "false":
                mode = known.filemode
        return self._repository.create_blob(data), mode

    def _wants_lf(self, path: str, data: bytes, had: bytes) -> bool:
        text, eol = self._attribute(path, "text"), self._attribute(path, "eol")
        if text != "auto" and (text is not None or eol):
            return text is not False
        automatic = text == "auto" or self._setting("core.autocrlf") in ("true", "input")
        # Git leaves alone what looks binary, and a file that was committed with CRLF.
        return automatic and b"\0" not in data and data.count(b"\r") == data.count(b"\r\n") and b"\r\n" not in had

    def _attribute(self, path: str, name: str) -> bool | str | None:
        return self._repository.get_attr(os.fsencode(self._prefix + path), name)

    def _setting(self, key: str) -> str | None:
        config = self._repository.config
        if key not in config:
            return None
        return "input" if config[key] == "input" else str(config.get_bool(key)).lower()

    def _identity(self) -> tuple[str, str]:
        config = self._repository.config
        name, email = (
            os.environ.get(f"GIT_AUTHOR_{part.upper()}") or (f"user.{part}" in config and config[f"user.{part}"])
            for part in ("name", "email")
        )
        return (name, email) if name and email else ("Remit", "remit@localhost")


def _at(tree: pygit2.Tree, path: str) -> pygit2.Object | None:
    return tree[path] if path in tree else None  # noqa: SIM401 (a tree has no `get`)
