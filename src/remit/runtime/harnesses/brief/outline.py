"""A folder's files in a few lines."""

import heapq
from collections import defaultdict
from collections.abc import Sequence


def outline(files: Sequence[str], chars: int) -> str:
    """Every path, if they fit. Otherwise the folders nearest the top are opened, and the others are only counted."""
    shown = _entries("", files)
    room = chars - _size(shown)
    if room < 0:
        return _cut(shown, chars)
    closed = [_turn(name, below) for name, below in shown.items() if below]
    heapq.heapify(closed)
    while closed:
        name = heapq.heappop(closed)[-1]
        inside = _entries(name, shown[name])
        if (more := _size(inside) - _size({name: shown[name]})) <= room:
            room -= more
            del shown[name]
            shown.update(inside)
            for child, below in inside.items():
                if below:
                    heapq.heappush(closed, _turn(child, below))
    return "\n".join(_line(name, shown[name]) for name in sorted(shown))


def _entries(folder: str, files: Sequence[str]) -> dict[str, list[str]]:
    """What is directly in a folder. A folder's name ends in a slash, and has the files below it."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for path in files:
        if end := path.find("/", len(folder)) + 1:
            found[path[:end]].append(path)
        else:
            found[path] = []
    return dict(found)


def _turn(folder: str, files: Sequence[str]) -> tuple[bool, int, int, str]:
    """Dot folders are opened last, since they hold tools' settings and not the project's code."""
    return "/." in f"/{folder}", folder.count("/"), len(files), folder


def _line(name: str, below: Sequence[str]) -> str:
    if len(below) == 1:
        name, below = below[0], ()
    shown = name if name.isprintable() else repr(name)
    return f"{shown} ({len(below):,} files)" if below else shown


def _size(entries: dict[str, list[str]]) -> int:
    return sum(len(_line(name, below)) + 1 for name, below in entries.items())


def _cut(entries: dict[str, list[str]], chars: int) -> str:
    lines: list[str] = []
    for name in sorted(entries, key=lambda name: (name.startswith("."), not entries[name], name)):
        line = _line(name, entries[name])
        if (chars := chars - len(line) - 1) < 0:
            break
        lines.append(line)
    return "\n".join([*sorted(lines), f"[and {len(entries) - len(lines):,} more]"])
