"""Snapshots of the user's folder: all that git tracks or doesn't ignore, byte for byte."""

import contextlib
import os
import stat
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from remit.domain.errors import Invalid
from remit.settings import Settings
from remit.workspaces import disk, ignore
from remit.workspaces.manifests import Manifest, Scope
from remit.workspaces.repositories import Repository, repository_of, start_of
from remit.workspaces.scans import MB, Scan
from remit.workspaces.store import EMPTY_TREE, Entry, Store, parents_of

__all__ = ["Manifest", "again", "entries_at", "first", "hidden_starts", "opened"]

_CROWD_FILES, _CROWD_BYTES = 500, 100 * MB
_FILES_PER_LAYER = 25  # that take as long to copy as a layer does to mount
_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_PLACEHOLDERS = 3  # such as .gitkeep and README.md


def first(store: Store, keep: Sequence[str] = ()) -> tuple[str, str]:
    """A base: the ids of its manifest and its tree. Past the limits, it raises TooLarge before it reads any file."""
    latest = store.root / "latest"  # only files that differ from the last base are read
    with opened(store) as folder, store.batch() as batch:
        like = start_of(latest).decode(errors="replace")
        survey = _Survey(store, folder, like if len(like) == len(EMPTY_TREE) and store.has(like) else EMPTY_TREE, keep)
        survey.look(store.root / "stamps")
        tree = survey.save(batch)
        manifest_id = batch.hand_out(batch.add(survey.finished_manifest().to_bytes()))
    disk.replace_file(latest, tree.encode())
    return manifest_id, tree


def again(store: Store, manifest_id: str, like: str, paths: Collection[str] | None = None) -> str:
    """The folder now, under the base's rules. What the tree `like` holds stays tracked, even if it is ignored.

    With `paths`, only those files and folders are read, ignored or not, and laid over `like`. A file that has become
    very large or unreadable stays as it is in `like`.
    """
    with opened(store) as folder, store.batch() as batch:
        scan = Scan(store, Manifest.load(store, manifest_id), folder, like)
        if paths is None:
            scan.look(store.root / "stamps")
        else:
            scan.look_at(paths)
        return scan.save(batch)


def entries_at(store: Store, paths: Collection[str]) -> dict[str, Entry]:
    """Stores the user's files at or below these paths, ignored or not, but never private or very large ones."""
    with opened(store) as folder, store.batch() as batch:
        scan = Scan(store, Manifest(hidden=hidden_starts(store.settings, store.folder)), folder, EMPTY_TREE)
        scan.look_at(paths)
        entries = {path: entry for path, entry in scan.read(batch).items() if entry}
        for entry in entries.values():
            batch.hand_out(entry.blob)
    return entries


def opened(store: Store) -> disk.Folder:
    try:
        return disk.Folder(store.folder)
    except OSError as error:
        raise Invalid(
            f"The working folder {store.folder} can't be read: {error.strerror}. Put it back, empty if need be."
        ) from None


class _Survey(Scan):
    """The scan of a base, which learns the rules as it goes. Here `like` only saves reading, and tracks nothing."""

    _like_tracks = False

    def __init__(self, store: Store, folder: disk.Folder, like: str, keep: Sequence[str]) -> None:
        manifest = Manifest(keep=list(keep), hidden=hidden_starts(store.settings, store.folder))
        super().__init__(store, manifest, folder, like)
        self._indexed: set[str] = set()  # what git tracks, and the prefixes above it
        self._sizes: dict[str, int] = {}  # of the small ignored files
        self._bare: set[str] = set()  # ignored folders in which nothing tracked or kept was found after all
        self._sparse: set[str] = set()  # the folders that hold next to nothing of the base
        self._is_open = bool(os.fstat(folder.at("")).st_mode & _OTHERS)  # may others enter the folder being scanned?
        manifest.outer_rules[""] = [("", _global_rules(None))]
        if repository := repository_of(store.folder):
            self._adopt(repository)

    def finished_manifest(self) -> Manifest:
        manifest = self.manifest
        crowded = self._crowded()
        manifest.crowded = sorted(crowded)
        manifest.ignored_files = [path for path in self._sizes if crowded.isdisjoint(parents_of(path))]
        manifest.size = self.bytes + sum(self._sizes[path] for path in manifest.ignored_files)
        manifest.excluded |= {*self.large, *self.unreadable}
        manifest.tracked -= {*self.large, *self.unreadable}
        manifest.large, manifest.unreadable = sorted(self.large), sorted(self.unreadable)
        manifest.private, manifest.empty_folders = sorted(self.private), sorted(self.empty)
        for paths in (manifest.ignored_files, manifest.ignored_folders, manifest.dependencies):
            paths.sort()
        return manifest

    def _crowded(self) -> set[str]:
        """Such as `data`, under the rules `data/*` and `!data/.gitkeep`. Each copy would take too long to fill it."""
        counts, sizes = Counter[str](), Counter[str]()
        for path, size in self._sizes.items():
            counts[folder := path.rpartition("/")[0]] += 1
            sizes[folder] += size
        for path in (*self.manifest.ignored_folders, *self.large):
            counts[path.rpartition("/")[0]] += _FILES_PER_LAYER
        heavy = {each for each in self._sparse if counts[each] > _CROWD_FILES or sizes[each] > _CROWD_BYTES}
        return {each for each in heavy | self._bare if self._bare.isdisjoint(parents_of(each))}

    def _descend(self, parent: int, name: str, path: str, old: Entry | None, scope: Scope, ignored: bool) -> None:
        files_before, was_open = self.files, self._is_open
        self._is_open = was_open and not self._note_if_closed(f"{path}/", os.lstat(name, dir_fd=parent))
        try:
            super()._descend(parent, name, path, old, scope, ignored)
        finally:
            self._is_open = was_open
        if self.files - files_before <= _PLACEHOLDERS and not self._holds_hidden(path):
            (self._bare if ignored and self.files == files_before else self._sparse).add(path)

    def _file(self, path: str, status: os.stat_result, old: Entry | None) -> None:
        if self._is_open:
            self._note_if_closed(path, status)
        super()._file(path, status, old)

    def _note_if_closed(self, path: str, status: os.stat_result) -> bool:
        """A tree doesn't record that, and an undo must not bring a deleted key back for all to read."""
        if is_closed := not status.st_mode & _OTHERS:
            self.manifest.closed[path] = [stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid]
        return is_closed

    def _holds_hidden(self, path: str) -> bool:
        """Such a folder can't be a layer, which would show all of it."""
        return any(start.startswith(f"{path}/") for start in self.manifest.hidden)

    def _adopt(self, repository: Repository) -> None:
        """Takes the rules of the repository that the folder is in, unless they ignore the folder itself."""
        inner = self.store.folder.relative_to(repository.top).parts
        lead, outer = "".join(f"{name}/" for name in inner), _repository_rules(repository)
        fold_case = repository.setting("core", "ignorecase") == "true"
        above = Manifest(fold_case=fold_case, outer_rules={"": outer})
        for prefix in ("".join(f"{name}/" for name in inner[:depth]) for depth in range(len(inner))):
            above.ignore_files[prefix] = _text(repository.top / prefix / ".gitignore")
        tracked = [path.removeprefix(lead) for path in repository.tracked() if path.startswith(lead)]
        if lead and not tracked and above.is_ignored(lead):
            return
        manifest = self.manifest
        manifest.repository, manifest.fold_case = repository, fold_case
        manifest.commit, manifest.branch = repository.head()
        manifest.outer_rules[""] = [(lead, text) for _, text in outer]
        manifest.outer_rules[""] += [(lead.removeprefix(prefix), text) for prefix, text in above.ignore_files.items()]
        self._index(tracked)

    def _index(self, paths: list[str]) -> None:
        self._indexed.update(paths)
        for folder in {path.rpartition("/")[0] for path in paths}:
            self._indexed.update(f"{each}/" for each in (folder, *parents_of(folder)))

    def _enter(self, prefix: str, names: Collection[str], scope: Scope, ignored: bool) -> tuple[Scope, bool]:
        if prefix and ".git" in names and (repository := repository_of(self.store.folder / prefix)):
            self.manifest.nested[prefix[:-1]] = repository
            self.manifest.outer_rules[prefix] = _repository_rules(repository)
            self._index([prefix + path for path in repository.tracked()])
        if ".gitignore" in names:
            self.manifest.ignore_files[prefix] = _text(self.store.folder / prefix / ".gitignore")
        return super()._enter(prefix, names, scope, ignored)

    def _is_generated(self, path: str, names: Collection[str], tree: str) -> bool:
        if found := super()._is_generated(path, names, EMPTY_TREE):
            self.manifest.excluded.add(path)
        return found

    def _holds_tracked(self, path: str, tree: str) -> bool:
        if f"{path}/" in self._indexed or path in self._indexed:  # the second is a submodule
            self.manifest.tracked.add(f"{path}/")
        if not (holds := super()._holds_tracked(path, EMPTY_TREE) or self._holds_hidden(path)):
            self.deleted += (each for each, _ in self.store.entries(tree, f"{path}/"))
        return holds

    def _is_tracked(self, path: str) -> bool:
        if path in self._indexed:
            self.manifest.tracked.add(path)
        return path in self._indexed

    def _leave_out(self, path: str, is_folder: bool) -> None:
        if not ignore.CACHES.isdisjoint(path.split("/")):
            return
        full = self.store.folder / path
        if is_folder:
            self.manifest.ignored_folders.append(path)
            self.manifest.dependencies += [path] if ignore.is_dependency(full) else []
        elif disk.mode_of(status := full.lstat()) and status.st_size > self.file_limit:
            self.large.append(path)
        elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
            self._sizes[path] = status.st_size

    def _too_large(self, path: str, old: Entry | None) -> Entry | None:
        self._gone(path, old)
        return super()._too_large(path, None)

    def _cannot_read(self, path: str, old: Entry | None) -> Entry | None:
        self._gone(path, old)
        return super()._cannot_read(path, None)


def _text(path: Path) -> str:
    return os.fsdecode(start_of(path))


def _repository_rules(repository: Repository) -> list[tuple[str, str]]:
    return [("", _global_rules(repository)), ("", _text(repository.common_dir / "info/exclude"))]


def _global_rules(repository: Repository | None) -> str:
    import pygit2

    folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git")
    name = str(folder / "ignore")
    for config in (folder / "config", Path.home() / ".gitconfig"):
        with contextlib.suppress(KeyError, OSError, pygit2.GitError):
            name = (config.is_file() and pygit2.Config(str(config))["core.excludesfile"]) or name
    name = (repository and repository.setting("core", "excludesfile")) or name
    return _text(Path(os.path.realpath(Path(repository.top if repository else "/", os.path.expanduser(name)))))  # noqa: PTH111


def hidden_starts(settings: Settings, folder: Path) -> list[str]:
    """How the paths start that hold Remit's own data, or a home's dotfiles."""
    if folder.is_relative_to(settings.home.resolve()) and not folder.is_relative_to(settings.workspaces_dir.resolve()):
        return [""]
    top = f"{str(folder).rstrip('/')}/"
    return [start.removeprefix(top) for start in _private_starts(settings) if start.startswith(top) and start != top]


def _private_starts(settings: Settings) -> Iterator[str]:
    yield from (f"{settings.home.resolve()}/", *(f"{settings.workspaces_dir.resolve()}/{each}" for each in ("", ".")))
    yield f"{str(Path.home().resolve()).rstrip('/')}/."  # a home's dotfiles hold keys
    scheme, _, file = settings.url.partition(":///")
    if scheme.startswith("sqlite") and file:  # the database, and its journals beside it
        database = Path(file.partition("?")[0]).expanduser().resolve()
        yield from (f"{database}/", f"{database}-", f"{database}.")
