"""What Remit learnt about a folder when it took the base: above all its ignore rules, which then hold for the goal."""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

from remit.domain import path_patterns
from remit.domain.private_files import is_private
from remit.workspaces import ignore
from remit.workspaces.repositories import Repository
from remit.workspaces.store import Store, parents_of

# An ignore file, with the path from its folder to the working folder, and how much of a path lies above its own folder.
Scope = tuple[tuple[ignore.Patterns, str, int], ...]
_SETS = ("tracked", "excluded")


@dataclass
class Manifest:
    """Paths are relative to the working folder. A prefix is a folder's path with a slash, or empty for the top."""

    commit: str | None = None  # git's HEAD at the base
    branch: str | None = None
    repository: Repository | None = None
    nested: dict[str, Repository] = field(default_factory=dict)  # by the path of each one's folder
    size: int = 0  # the bytes of one copy

    # What the base lacks.
    ignored_files: list[str] = field(default_factory=list)  # small ones and links, which a copy gets as they are
    ignored_folders: list[str] = field(default_factory=list)  # the topmost, which a copy shows as layers
    dependencies: list[str] = field(default_factory=list)  # those of them that hold installed packages
    crowded: list[str] = field(default_factory=list)  # folders of little but ignored files, which are layers too
    large: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    private: list[str] = field(default_factory=list)  # .env files and each .git, outside ignored folders
    empty_folders: list[str] = field(default_factory=list)
    # The permissions, user and group of the topmost files and prefixes that only their owner may use.
    closed: dict[str, list[int]] = field(default_factory=dict)

    # The rules.
    keep: list[str] = field(default_factory=list)
    fold_case: bool = False
    hidden: list[str] = field(default_factory=list)  # the starts of the paths of Remit's data and a home's dotfiles
    ignore_files: dict[str, str] = field(default_factory=dict)  # each .gitignore, by its prefix
    # By a repository's prefix, the rules from outside it, weakest first, each with the path from there.
    outer_rules: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    tracked: set[str] = field(default_factory=set)  # files that git tracks though ignored, and prefixes above them
    excluded: set[str] = field(default_factory=set)  # ignored for what they are: virtualenvs, large or unreadable files

    @classmethod
    def load(cls, store: Store, manifest_id: str) -> "Manifest":
        data = json.loads(store.read(manifest_id))
        data["repository"] = data["repository"] and _repository(data["repository"])
        data["nested"] = {path: _repository(each) for path, each in data["nested"].items()}
        return cls(**data | {name: set(data[name]) for name in _SETS})

    def to_bytes(self) -> bytes:
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        data |= {name: sorted(data[name]) for name in _SETS}
        return json.dumps(
            data, sort_keys=True, default=lambda it: vars(it) if isinstance(it, Repository) else str(it)
        ).encode()

    @property
    def ignored(self) -> list[str]:
        """The topmost ignored paths, without caches."""
        return sorted([*self.ignored_files, *self.ignored_folders])

    def keeps(self, path: str) -> bool:
        return bool(self.keep) and path_patterns.covers(self.keep, path)

    def keeps_below(self, folder: str) -> bool:
        """Whether a kept path may lie in it. A wildcard doesn't lead into dependencies or caches."""
        special = ignore.ALWAYS_IGNORED.intersection(folder.split("/"))
        return path_patterns.leads_into([each for each in self.keep if special <= set(each.split("/"))], folder)

    def is_hidden(self, path: str) -> bool:
        """Whether no snapshot may hold it, even if it is named."""
        return any(map(is_private, path.split("/"))) or f"{path}/".startswith(tuple(self.hidden))

    def is_ignored(self, path: str) -> bool:
        """Whether a file at this path stays out of snapshots. End a folder's path with a slash."""
        is_folder, path = path.endswith("/"), path.rstrip("/")
        if self.is_hidden(path):
            return True
        scope, inside = self.rules_in(path.rpartition("/")[0])
        is_folder = is_folder or path in self.ignored_folders
        return self.ignores(scope, path, is_folder, inside) and path not in self.tracked

    def rules_in(self, folder: str) -> tuple[Scope, bool]:
        """A folder's scope, and whether it is ignored. They are remembered, since a listing asks for each file."""
        known = self._known_folders
        if folder not in known:
            scope, inside = known[""]
            for each in reversed([folder, *parents_of(folder)]):
                if each not in known:
                    inside = self.ignores(scope, each, True, inside) and each not in self.nested
                    known[each] = self.scope(f"{each}/", scope), inside
                scope, inside = known[each]
        return known[folder]

    @cached_property
    def _known_folders(self) -> dict[str, tuple[Scope, bool]]:
        return {"": (self.scope("", ()), False)}

    def scope(self, prefix: str, outer: Scope) -> Scope:
        """The ignore files that hold in a folder, strongest first, given those of its parent."""
        if prefix in self.outer_rules:
            rules = reversed(self.outer_rules[prefix])
            outer = tuple((ignore.patterns(text, self.fold_case), lead, len(prefix)) for lead, text in rules if text)
        text = self.ignore_files.get(prefix)
        return ((ignore.patterns(text, self.fold_case), "", len(prefix)), *outer) if text else outer

    def ignores(self, scope: Scope, path: str, is_folder: bool, inside_ignored: bool) -> bool:
        """What the rules say of one entry of a folder, tracked or not."""
        name = path.rpartition("/")[2]
        if path in self.excluded:
            return True
        if self.keeps(path):
            return not ignore.CACHES.isdisjoint(path.split("/"))
        if inside_ignored or name in ignore.ALWAYS_IGNORED:
            return True
        slash = "/" if is_folder else ""
        for patterns, lead, start in scope:
            if (verdict := patterns.verdict(lead + path[start:] + slash, name + slash)) is not None:
                return verdict
        return False


def _repository(paths: dict[str, str]) -> Repository:
    return Repository(**{name: Path(path) for name, path in paths.items()})
