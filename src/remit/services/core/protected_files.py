"""Files that agents mustn't see, and those that they mustn't change: skills, and what verifiers `protect`."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from remit.domain import path_patterns
from remit.domain.errors import TooLarge
from remit.domain.private_files import is_private
from remit.domain.specs import VerifierSpec
from remit.store.transaction import Tx

MAX_FILES = 20_000
_Patterns = tuple[str, ...]
_MAX_DESCENTS = 3  # each multiplies the walk


def path_problems(place: str, verifier: VerifierSpec | None) -> Iterator[str]:
    paths = [verifier.cwd, *verifier.protect, *verifier.editable] if verifier else []
    return pattern_problems(f"{place}: the verifier's", filter(None, paths))


def pattern_problems(whose: str, paths: Iterable[str]) -> Iterator[str]:
    for path in paths:
        if PurePath(path).is_absolute() or ".." in PurePath(path).parts:
            yield f"{whose} path {path} must be inside the working folder, and relative to it."
        elif any("**" in part and part != "**" for part in PurePath(path).parts):
            yield f"{whose} pattern {path} is wrong: ** must stand alone between slashes, as in **/*.py."
        elif path.count("**") > _MAX_DESCENTS:
            yield f"{whose} pattern {path[:60]} has ** more than {_MAX_DESCENTS} times. Simplify it."


def matches(workdir: str, patterns: Iterable[str]) -> Iterator[Path]:
    """The files and folders that the patterns name. A plain name counts even if nothing has it yet."""
    root = Path(workdir)
    for pattern in map(path_patterns.plain, patterns):
        if "*" not in pattern:
            yield root / pattern
        if not set(pattern).isdisjoint("*?["):
            yield from sorted(root.glob(pattern))


def covers(root: Path, patterns: Collection[str], path: Path) -> bool:
    """Whether writing a resolved path would change a protected file, or add one."""
    return path_patterns.covers(patterns, path.relative_to(root)) or any(
        path.is_relative_to(match.resolve()) for match in matches(str(root), patterns)
    )


def of_skills(workdir: str, skills: Iterable[str]) -> list[str]:
    """Patterns for the skills in the working folder. An agent that could edit one would rewrite its orders."""
    inside = sorted(Path(skill).relative_to(workdir) for skill in skills if Path(skill).is_relative_to(workdir))
    return [str(folder) if folder.parts else "SKILL.md" for folder in inside]


def fingerprint(workdir: str, patterns: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each protected file."""
    root = Path(workdir).resolve()
    paths = list(islice(_files(root, patterns), MAX_FILES + 1))
    if len(paths) > MAX_FILES:
        raise TooLarge(f"A verifier protects more than {MAX_FILES:,} files, the most that it can. Name fewer.")
    return {str(path.relative_to(root)): _digest(path, root) for path in paths}


def fingerprints(workdir: str, each: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], dict[str, str]]:
    return {patterns: fingerprint(workdir, patterns) for patterns in each}


def _files(root: Path, patterns: Iterable[str]) -> Iterator[Path]:
    for match in matches(str(root), patterns):
        for path in match.rglob("*") if match.is_dir() and match.resolve().is_relative_to(root) else [match]:
            # Running a protected test suite writes its bytecode beside it.
            if path.is_file() and "__pycache__" not in path.relative_to(root).parts:
                yield path


def _digest(path: Path, root: Path) -> str:
    if not path.resolve().is_relative_to(root):
        return f"link to {path.resolve()}"
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def among(patterns: Collection[str], changes: Iterable[Mapping[str, Any]]) -> list[str]:
    """The protected paths of a change."""
    paths = (path for change in changes for path in (change["path"], change.get("old_path")) if path)
    return [path for path in paths if path_patterns.covers(patterns, PurePath(path))] if patterns else []


def tampering(workdir: str, verifier: Mapping[str, Any] | None) -> str | None:
    """In place: the reason to reject, if a protected file was changed, added or removed."""
    return _tampering(verifier, partial(_fingerprint_if_few, workdir))


def tampering_outside(tx: Tx, workdir: str, verifiers: Sequence[Mapping[str, Any] | None]) -> list[str | None]:
    """The same for an operation, which reads no file inside its transaction, and starts again once for them all."""
    wanted = frozenset(tuple(each["protect"]) for each in verifiers if each and _is_frozen(each))
    found = tx.outside(_fingerprints, workdir, wanted) if wanted else {}
    return [_tampering(verifier, found.__getitem__) for verifier in verifiers]


def _is_frozen(verifier: Mapping[str, Any]) -> bool:
    return bool(verifier["protect"]) and verifier["frozen"] is not None


def _fingerprint_if_few(workdir: str, patterns: _Patterns) -> dict[str, str] | None:
    try:
        return fingerprint(workdir, patterns)
    except TooLarge:
        return None


def _fingerprints(workdir: str, wanted: Collection[_Patterns]) -> dict[_Patterns, dict[str, str] | None]:
    return {patterns: _fingerprint_if_few(workdir, patterns) for patterns in wanted}


def _tampering(verifier: Mapping[str, Any] | None, digests: Callable[[_Patterns], dict[str, str] | None]) -> str | None:
    if not (verifier and _is_frozen(verifier)):
        return None
    now = digests(tuple(verifier["protect"]))
    changed = (
        ["many were added"] if now is None else sorted({name for name, _ in verifier["frozen"].items() ^ now.items()})
    )
    return f"Protected files differ from when the task was approved: {', '.join(changed[:10])}." if changed else None


def skill_digest(folder: str) -> str:
    """A skill is its name and what an agent can read of it, wherever it is kept."""
    root = Path(folder)
    files = (path.relative_to(root) for path in islice(_files(root, ["."]), MAX_FILES))
    listing = sorted(f"{path}\0{_digest(root / path, root)}" for path in files if not any(map(is_private, path.parts)))
    return hashlib.sha256(os.fsencode("\0".join([root.name, *listing]))).hexdigest()
