"""Ruling out most files of a search quickly, with `git grep`.

Git names the text files that can't match, and the search reads all the others itself. So whatever git skips, and any
failure of git, costs only time.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, project

_WORTH_IT = 200  # fewer files are read sooner than git starts
_MIN_LITERAL = 3
_NOT_ASCII = r"[\x80-\xff]"
# What git's engine, the standard library's parser and the search's engine don't all read alike.
_DIALECT = re.compile(r"\\[AZzGKmMhvNXRxu0]|\{[^\d]|\[:|\(\?(?![:=]|i\)|P?<\w)|\(\*")


def candidates(workspace: Workspace, start: Path, names: Sequence[str], query: str, *, regex: bool) -> Sequence[str]:
    if len(names) < _WORTH_IT or not (pattern := _pattern(query, regex=regex)):
        return names
    prefix = project.prefix_of(workspace.root, start)
    with project.git_in(workspace, start) as (git, _):
        if git is None:
            return names
        # Git reads each file whole. With this limit it gives up at a huge one, and is asked again without those.
        git = replace(git, env=git.env | {"GIT_ALLOC_LIMIT": str(disk.MAX_FILE_BYTES + 1)})
        words = ("grep", "--no-index", "--exclude-standard", "--no-color", "-zIL", *pattern, "--")
        found = git.ask(start, *words)
        if found is None and (huge := [name for name in names if _is_huge(f"{workspace.root}/{name}")]):
            found = git.ask(start, *words, *(f":(exclude,literal){name[len(prefix) :]}" for name in huge[:1000]))
    cleared = set((found or "").split("\0"))
    return [name for name in names if name[len(prefix) :] not in cleared]


def _is_huge(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.lstat(path).st_size > disk.MAX_FILE_BYTES
    return False


def _pattern(query: str, *, regex: bool) -> list[str]:
    """Options for git that match at least the files that the query does. Git sees bytes, so it judges only ASCII."""
    if not regex:
        return ["-iF", "-e", query] if query.isascii() else ["-P", "-e", _NOT_ASCII]
    if _DIALECT.search(query):
        return []
    if query.isascii() and _shortest(literals := _literals(query)) >= _MIN_LITERAL:
        return ["-iF" if "(?i)" in query else "-F", *(word for each in literals for word in ("-e", each))]
    return ["-P", "-e", f"(*ANYCRLF){_NOT_ASCII}|{query}"]


def _literals(query: str) -> list[str]:
    """Pieces of text, one of which is in every match."""
    with contextlib.suppress(re.error, ImportError, RecursionError), warnings.catch_warnings(action="ignore"):
        return _required(import_module("re._parser").parse(query))
    return []


def _required(sequence: Iterable[tuple[Any, Any]]) -> list[str]:
    options, run = list[list[str]](), ""
    for kind, value in sequence:
        run = run + chr(value) if kind.name == "LITERAL" and 32 <= value < 127 else ""
        if run:
            options.append([run])
        elif kind.name == "SUBPATTERN" or (kind.name.endswith("_REPEAT") and value[0]):
            options.append(_required(value[-1]))
        elif kind.name == "BRANCH" and all(branches := [_required(branch) for branch in value[1]]):
            options.append([literal for branch in branches for literal in branch])
    return max(options, key=_shortest, default=[])


def _shortest(literals: Sequence[str]) -> int:
    return min(map(len, literals), default=0)
