"""A file's lines as a model sees them, and what it takes to write them back unharmed."""

import difflib
import re
from collections.abc import Sequence

from remit.domain.text import clip

NUMBER = re.compile(r"^ *\d+\|", re.MULTILINE)
_MAX_COMPARED = 5000  # comparing takes quadratic time
_SHOWN_CHARS = 300


def plain(text: str) -> str:
    return text.replace("\r\n", "\n")


def split(text: str) -> list[str]:
    """Only a line feed ends a line, as for compilers and git."""
    return plain(text).removesuffix("\n").split("\n") if text else []


def numbered(lines: Sequence[str], start: int, end: int) -> str:
    """A glimpse of some lines, with the middle of a long stretch left out."""
    shown = [f"{n + 1}|{clip(lines[n], _SHOWN_CHARS)}" for n in range(max(start, 0), min(end, len(lines)))]
    return "\n".join(shown if len(shown) <= 16 else [*shown[:8], "…", *shown[-7:]])


def with_endings_of(before: str, after: str) -> str:
    """`after` has bare line feeds. A line that was there keeps its ending, and a new one gets the file's usual one."""
    crlf, total = before.count("\r\n"), before.count("\n")
    if crlf in (0, total):
        return after.replace("\n", "\r\n") if crlf else after
    had = ["\r\n" if line.endswith("\r") else "\n" for line in before.split("\n")[:-1]]
    old, (*new, last) = plain(before).split("\n")[:-1], after.split("\n")
    endings = ["\r\n" if crlf * 2 > total else "\n"] * len(new)
    head, tail = shared_ends(old, new)
    stretches = [(0, head, 0, head), (len(old) - tail, len(old), len(new) - tail, len(new))]
    middles = old[head : len(old) - tail], new[head : len(new) - tail]
    if len(old) == len(new) and len(middles[0]) > _MAX_COMPARED:
        stretches.append((0, len(old), 0, len(new)))
    else:
        changes = difflib.SequenceMatcher(None, *middles).get_opcodes()
        stretches += [(head + a, head + b, head + c, head + d) for _, a, b, c, d in changes]
    for a, b, c, d in stretches:
        count = min(b - a, d - c)
        endings[c : c + count] = had[a : a + count]
    return "".join(map(str.__add__, new, endings)) + last


def shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many lines are the same at the start, and how many more at the end."""
    most = min(len(old), len(new))
    head = next((n for n in range(most) if old[n] != new[n]), most)
    return head, next((n for n in range(most - head) if old[-1 - n] != new[-1 - n]), most - head)


def nearest(lines: Sequence[str], wanted: str) -> str | None:
    """The numbered lines that are most like some text."""
    sought = [line.strip()[:_SHOWN_CHARS] for line in split(wanted)]
    if not any(sought):
        return None
    bare = [line.strip()[:_SHOWN_CHARS] for line in lines]
    starts: list[int] = []
    for offset in sorted(range(len(sought)), key=lambda n: -len(sought[n]))[:3]:
        if anchor := sought[offset]:
            places = [n for n, line in enumerate(bare) if anchor in line]
            if not places:
                words = set(re.findall(r"\w+", anchor))
                likely = sorted(dict.fromkeys(bare), key=lambda line: -sum(word in line for word in words))[:200]
                close = difflib.get_close_matches(anchor, likely, cutoff=0.5)
                places = [n for n, line in enumerate(bare) if line in close]
            starts += [max(place - offset, 0) for place in places[:20]]

    def likeness(start: int) -> float:
        pairs = zip(sought[:20], bare[start : start + 20], strict=False)
        return sum(difflib.SequenceMatcher(None, one, other).ratio() for one, other in pairs)

    best = max(starts, key=likeness, default=None)
    return None if best is None else numbered(lines, best, best + len(sought))
