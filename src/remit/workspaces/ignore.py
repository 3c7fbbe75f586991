"""Git's ignore patterns, and the folders that Remit ignores besides.

A base must hold exactly what git would. pathspec lacks classes such as [[:digit:]], raises on lines that git skips, and
is over ten times slower. libgit2 reads rules only from a repository's files as they are now, not at a base.
"""

import os
import re
from functools import lru_cache
from pathlib import Path

DEPENDENCIES = frozenset({"node_modules", ".venv"})
CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".eslintcache", ".DS_Store"}
)
ALWAYS_IGNORED = DEPENDENCIES | CACHES | {".tox", ".nox"}  # unless git tracks them
ENVIRONMENT_MARKERS = frozenset({"pyvenv.cfg", "conda-meta"})  # in a virtualenv, whatever it is called
MARKERS = ENVIRONMENT_MARKERS | {"CACHEDIR.TAG"}  # a folder that holds one is ignored

_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\*+|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_NOTHING = "(?!)"


def is_dependency(folder: Path) -> bool:
    """Whether it holds installed packages."""
    return folder.name in DEPENDENCIES or any(os.path.lexists(folder / marker) for marker in ENVIRONMENT_MARKERS)


class Patterns:
    """One ignore file."""

    def __init__(self, text: str, fold_case: bool) -> None:
        self._ignores: dict[str, bool] = {}
        by_name: list[str] = []
        by_path: list[str] = []
        for number, line in enumerate(_bytewise(text.removeprefix("\ufeff")).split("\n")):
            line = line.removesuffix("\r")
            bare = line.rstrip(" ")
            line = line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]  # an escaped space stays
            glob = line.removeprefix("!").removesuffix("/")
            if glob and not line.startswith("#"):
                self._ignores[group := f"n{number:09}"] = not line.startswith("!")
                regex = f"{_path(glob.removeprefix('/'))}{'/' if line.endswith('/') else '/?'}(?P<{group}>)"
                (by_path if "/" in glob else by_name).append(regex)
        flags = re.DOTALL | re.ASCII | (re.IGNORECASE if fold_case else 0)
        self._by_name, self._by_path = (
            re.compile("|".join(each[::-1]) or _NOTHING, flags) for each in (by_name, by_path)
        )

    def verdict(self, path: str, name: str) -> bool | None:
        """Whether the last pattern that matches ignores it. A folder's path and name end with a slash."""
        matches = self._by_name.fullmatch(_bytewise(name)), self._by_path.fullmatch(_bytewise(path))
        return self._ignores[max(match.lastgroup or "" for match in matches if match)] if any(matches) else None


patterns = lru_cache(maxsize=1024)(Patterns)


def _bytewise(text: str) -> str:
    """Git's wildcards match bytes, not letters."""
    return text if text.isascii() else os.fsencode(text).decode("latin-1")


def _path(glob: str) -> str:
    glob = re.sub(r"\\(/)|(\\.)", r"\1\2", glob)  # an escaped slash is a slash
    *folders, last = re.sub(r"(?<![^/])(\*\*+/)+", "**/", glob).split("/")
    start = "".join("(?:[^/]+/)*" if part == "**" else f"{_name(part)}/" for part in folders)
    return start + (".*[^/]" if len(last) > 1 and not last.strip("*") else _name(last))


def _name(glob: str) -> str:
    pieces = [""]  # what lies between the stars
    for token in _TOKEN.findall(glob):
        if token[0] == "*":
            pieces.append("")
        elif token in ("[", "\\"):  # left open, which git never matches
            return _NOTHING
        else:
            pieces[-1] += "[^/]" if token == "?" else _set(token[1:-1]) if token[0] == "[" else re.escape(token[-1])
    if len(pieces) == 1:
        return pieces[0]
    # Atomic groups, so that many stars can't take exponential time.
    middle = "".join(f"(?>[^/]*?{piece})" for piece in pieces[1:-1])
    return f"{pieces[0] or '(?=[^/])'}{middle}[^/]*{pieces[-1]}"


def _set(body: str) -> str:
    negated, members = body[0] in "!^", ""
    for named, low, high in _MEMBER.findall(body[negated:]):
        members += _CLASSES.get(named, "") + re.escape(low) + (f"-{re.escape(high)}" if high > low else "")
    return f"(?!/)[{'^' * negated}{members}]" if members else _NOTHING
