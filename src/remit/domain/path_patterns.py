"""The patterns of `protect`, `editable` and `keep`: paths from the working folder, with *, ?, [...] and **."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath


def plain(pattern: str) -> str:
    return re.sub(r"(^|/)\*\*/?$", r"\1.", pattern)  # a folder already stands for all below it


def covers(patterns: Iterable[str], path: str | PurePath) -> bool:
    """Whether a pattern names this relative path, or a folder that it lies in."""
    parts = PurePath(path).parts
    return any(_begins(parts, PurePath(plain(pattern)).parts) for pattern in patterns)


def leads_into(patterns: Iterable[str], folder: str) -> bool:
    """Whether a pattern could name something below this relative folder."""
    parts = PurePath(folder).parts
    starts = (PurePath(plain(pattern)).parts[:-1][: len(parts)] for pattern in patterns)
    return any((len(start) == len(parts) or "**" in start) and _begins(parts, start) for start in starts)


def _begins(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not (pattern and parts):
        return not pattern
    if pattern[0] == "**":
        return any(_begins(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    return (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0])) and _begins(parts[1:], pattern[1:])
