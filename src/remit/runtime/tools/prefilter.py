"""Ruling out most files of a search quickly, with `git grep`.

Git names the text files that can't match, and the search reads all the others itself. So whatever git skips, and any
failure of git, costs only time.
"""

import contextlib
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from remit.runtime.sandbox.git import Git, find, opened
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, project
from remit.runtime.tools.globs import Selection

_NOT_ASCII = r"[\x80-\xff]"
# What the standard library's parser and the search's engine may not read alike.
_DIALECT = re.compile(r"\{[^\d,]|\[:|\(\?(?![:=!<>P]|i\))")
_WIDE = r"[\xc2-\xf4][\x80-\xbf]*+"  # a character of several bytes
_ANCHORS = {
    "AT_BEGINNING": r"^(?:\xef\xbb\xbf)?",
    "AT_END": r"\r?$",
    "AT_BOUNDARY": rf"(?:\b|(?<={_NOT_ASCII})|(?={_NOT_ASCII}))",
}
_CATEGORIES = {"DIGIT": r"\d", "SPACE": r"\s", "WORD": r"\w", "NOT_DIGIT": r"\D", "NOT_SPACE": r"\S", "NOT_WORD": r"\W"}


def ruled_out(workspace: Workspace, among: Selection, query: str, *, regex: bool) -> set[str]:
    if not (among.is_folder and (pattern := _pattern(query, regex=regex))):
        return set()
    prefix, suffix = project.prefix_of(workspace.folder, among.start), re.search(r"\*\.\w+$", among.pattern)
    *above, start = workspace.view.places(among.start)  # most of a layer's files are the user's own
    with _git_in(workspace, start) as git:
        if git is None:
            return set()
        # Git reads each file whole. With this limit it gives up at a huge one, and is asked again without those.
        git = replace(git, env=git.env | {"GIT_ALLOC_LIMIT": str(disk.MAX_FILE_BYTES + 1)})
        options = ("--no-index", "--exclude-standard", "--no-color", "-zIL")
        words = ("grep", *options, *pattern, "--", suffix[0] if suffix else ".")
        if (found := git.ask(start, *words)) is None:
            names = project.walk(workspace, among.start).files
            huge = [name for name in names if _is_huge(f"{start}/{name.removeprefix(prefix)}")]
            without = [f":(exclude,literal){name.removeprefix(prefix)}" for name in huge[:1000]]
            found = git.ask(start, *words, *without) if huge else None
    names = (found or "").split("\0")
    for place in above:
        names = [name for name in names if not os.path.lexists(f"{place}/{name}")]
    return {prefix + name for name in names}


@contextlib.contextmanager
def _git_in(workspace: Workspace, folder: Path) -> Iterator[Git | None]:
    if workspace.view.copy is None:
        with project.git_in(workspace, folder) as (asked, _):
            yield asked
    elif installed := find(workspace.folder):
        with opened(installed, workspace.root if folder.is_relative_to(workspace.root) else folder, None) as asked:
            yield asked
    else:
        yield None


def _is_huge(path: str) -> bool:
    with contextlib.suppress(OSError):
        return os.lstat(path).st_size > disk.MAX_FILE_BYTES
    return False


def _pattern(query: str, *, regex: bool) -> list[str]:
    """Options for git that match at least the files that the query does, or none if that can't be said."""
    if not regex:
        return ["-iF", "-e", query] if query.isascii() else ["-P", "-e", _NOT_ASCII]
    if _DIALECT.search(query):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):
            wider = _in_bytes(import_module("re._parser").parse(query))
    except (re.error, ImportError, RecursionError, LookupError, OverflowError):
        return []
    # A file in another encoding must be read, so that it is reported.
    return ["-iP" if "(?i)" in query else "-P", "-e", wider if query.isascii() else f"{_NOT_ASCII}|{wider}"]


def _in_bytes(parsed: Iterable[tuple[Any, Any]]) -> str:
    """A regex for git, which sees bytes and carriage returns. Where it can't be exact, it matches more."""
    return "".join(_part(kind.name, value) for kind, value in parsed)


def _part(kind: str, value: Any) -> str:
    match kind:
        case "LITERAL" if value < 128:
            return f"\\x{value:02x}"
        case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
            chars = _class(kind, value)
            return f"(?>{_WIDE}|{chars})" if chars.endswith("\\xff]") else chars
        case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
            least, most, inner = value
            if most < 1000:
                return f"(?:{_in_bytes(inner)}){{{least},{most}}}"
            is_class = len(inner) == 1 and inner[0][0].name in ("NOT_LITERAL", "ANY", "IN")
            return f"{_class(inner[0][0].name, inner[0][1]) if is_class else f'(?:{_in_bytes(inner)})'}{{{least},}}"
        case "SUBPATTERN":
            return f"(?:{_in_bytes(value[-1])})"
        case "BRANCH":
            return f"(?:{'|'.join(map(_in_bytes, value[1]))})"
        case "AT":
            return _ANCHORS.get(value.name, "")
        case "ASSERT" | "ASSERT_NOT":
            return ""
    return ".*"


def _class(kind: str, value: Any) -> str:
    """The bytes that one character of the query may be made of."""
    codes, wide = set(range(128)) - {value if kind == "NOT_LITERAL" else None}, True
    if kind == "IN":
        negated, codes, wide = False, set(), False
        for each, item in value:
            if each.name == "NEGATE":
                negated = True
            elif each.name == "CATEGORY":
                category = re.compile(_CATEGORIES[item.name.removeprefix("CATEGORY_")])
                codes, wide = codes | {code for code in range(128) if category.match(chr(code))}, True
            else:
                low, high = item if each.name == "RANGE" else (item, item)
                codes, wide = codes | set(range(low, min(high + 1, 128))), wide or high > 127
        codes, wide = (set(range(128)) - codes, True) if negated else (codes, wide)
    listed = "".join(f"\\x{code:02x}" for code in sorted(codes - {10}))  # git matches many lines at once
    return f"[{listed}\\x80-\\xff]" if wide or not listed else f"[{listed}]"
