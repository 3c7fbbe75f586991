"""Listing and searching files. Neither says that nothing is there when it didn't look."""

import math
import re
import time
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from pydantic import Field

from remit.domain.errors import Forbidden, Invalid, TooLarge
from remit.domain.specs import Spec
from remit.domain.text import clip
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import builtin
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, globs, lines, prefilter, project

if TYPE_CHECKING:
    from regex import Pattern

SECONDS = 10.0
_MAX_LISTED, _MAX_MATCHES, _MAX_CONTEXT, _MAX_NAMED, _LINE_CHARS = 1000, 200, 50, 8, 300
_MAX_REPEATS = 100_000  # compiling writes each repeat out
_BINARY = "binary"
# In a whole text, these may miss a line that they match, or run on over many lines.
_NEEDS_ONE_LINE = re.compile(r"\\[AZzGKsWDn]|\[\^|\(\?[^:iP]|[*+?}]\+")


class Listing(Spec):
    path: str = ""
    glob: str = Field("", max_length=1000, description="Such as src/**/*.py")


@builtin(read_only=True, idempotent=True)
def list_files(context: RunContext, wanted: Listing) -> str:
    """List the files in a folder and below. Ignored paths are left out unless named."""
    tree = globs.Selection(Workspace(context), wanted.path, wanted.glob).walk()
    found = [project.shown(name) for name in tree.files[:_MAX_LISTED]] or ["No files.", *_ignored(tree.ignored)]
    if len(tree.files) > _MAX_LISTED:
        found.append(f"[Only the first {_MAX_LISTED:,} of {len(tree.files):,} are shown. Narrow the path or the glob.]")
    return "\n".join([*found, *_skipped("Not listed", tree.skipped)])


class Search(Spec):
    query: str = Field(min_length=1, max_length=2000)
    path: str = ""
    glob: str = Field("", max_length=1000)
    regex: bool | None = None
    context: int | None = Field(None, description="Lines around each match.")


@builtin(read_only=True, idempotent=True)
def search_files(context: RunContext, wanted: Search) -> str:
    """Find lines by plain text in any case, or by a case-sensitive regex. Ignored paths are left out unless named."""
    workspace, pattern = Workspace(context), _compiled(wanted)
    selection = globs.Selection(workspace, wanted.path, wanted.glob)
    with ThreadPoolExecutor(1) as beside:
        asked = beside.submit(prefilter.ruled_out, workspace, selection, wanted.query, regex=bool(wanted.regex))
        tree, ruled_out = selection.walk(), asked.result()
    names = [name for name in tree.files if name not in ruled_out]
    found, notes, skipped = list[str](), list[str](), tree.skipped
    room, deadline = _MAX_MATCHES, time.monotonic() + SECONDS
    for name in names:
        # Only masked text is matched, so that a search can't confirm a guess at part of a secret.
        text = lines.plain(context.masker.text(_text(workspace, name, wanted.query, skipped)))
        try:
            hits = _hits(pattern, text, room + 1, deadline)
        except TimeoutError:
            stop = f"The search ran out of time at {project.shown(name)}. Simplify the query, or narrow the path."
            if not found:
                raise Invalid(stop) from None
            notes.append(f"[{stop}]")
            break
        if shown := dict(list(hits.items())[:room]):
            found += _excerpts(project.shown(name), lines.split(text), shown, wanted.context or 0)
        if (room := room - len(hits)) < 0:
            notes.append(f"[Only the first {_MAX_MATCHES} matches are shown. Narrow the query, the path or the glob.]")
            break
    if found:
        skipped = {name: why for name, why in skipped.items() if why != _BINARY}
    else:
        found = [_nothing(wanted, len(tree.files), partly=bool(skipped)), *_ignored(tree.ignored)]
    return "\n".join([*found, *notes, *_skipped("Not searched", skipped)]).removeprefix("--\n")


def _compiled(wanted: Search) -> "Pattern[str]":
    import regex  # unlike the standard library's, it has a time limit and lets other threads run

    query = wanted.query
    if "\n" in query or "\0" in query:
        raise Invalid("A search matches one line of text at a time. Give a query of one line.")
    if not 0 <= (wanted.context or 0) <= _MAX_CONTEXT:
        raise Invalid(f"context must be from 0 to {_MAX_CONTEXT} lines. Use read_file for more.")
    if not wanted.regex:
        forms = {query, unicodedata.normalize("NFC", query), unicodedata.normalize("NFD", query)}
        return regex.compile("|".join(map(regex.escape, sorted(forms))), regex.IGNORECASE)
    counts = [(bool(group), int(count) or 1) for group, count in re.findall(r"([)}]\s*)?\{\s*(\d+)", query)]
    alone = max((count for nested, count in counts if not nested), default=1)
    if alone * math.prod(count for nested, count in counts if nested) > _MAX_REPEATS:
        raise Invalid("The regex repeats too much. Use * or + in place of large counts.")
    try:
        return regex.compile(query, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError) as error:
        raise Invalid(f"The regex isn't valid: {error}. Correct it, or search for plain text.") from None


def _text(workspace: Workspace, name: str, query: str, skipped: dict[str, str]) -> str:
    """What can be searched of a file. If that isn't all of it, `skipped` gets the reason."""
    try:
        data = disk.read(workspace.resolve(name) if workspace.view.copy else workspace.root / name, name)
    except (Invalid, Forbidden) as error:
        skipped[name] = f"over {disk.MAX_FILE_BYTES // 10**6} MB" if isinstance(error, TooLarge) else "unreadable"
        return ""
    if disk.is_binary(data):
        skipped[name] = "UTF-16" if disk.is_utf16(data) else _BINARY
        return ""
    if not query.isascii() and not disk.is_utf8(data):
        skipped[name] = "not UTF-8"
    return disk.decode(data, name, "replace")


def _hits(pattern: "Pattern[str]", text: str, most: int, deadline: float) -> dict[int, int]:
    """The index of each line that matches, with the column of the match."""

    def left() -> float:
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds

    hits: dict[int, int] = {}
    can_skip_ahead, start, index = not _NEEDS_ONE_LINE.search(pattern.pattern), 0, 0
    while start < len(text) and len(hits) < most:
        if can_skip_ahead:
            if not (ahead := pattern.search(text, start, timeout=left(), concurrent=True)):
                break
            index += text.count("\n", start, ahead.start())
            if (start := text.rfind("\n", 0, ahead.start()) + 1) == len(text):
                break
        if (end := text.find("\n", start)) < 0:
            end = len(text)
        if match := pattern.search(text[start:end], timeout=left(), concurrent=True):
            hits[index] = match.start()
        start, index = end + 1, index + 1
    return hits


def _excerpts(name: str, every: Sequence[str], hits: Mapping[int, int], around: int) -> Iterator[str]:
    indexes = {index for hit in hits for index in range(max(hit - around, 0), min(hit + around + 1, len(every)))}
    for index in sorted(indexes):
        if around and index - 1 not in indexes:
            yield "--"
        line, mark = every[index], ":" if index in hits else "-"
        if len(line) > _LINE_CHARS and (column := hits.get(index, 0)) > _LINE_CHARS // 2:
            line = "…" + line[column - _LINE_CHARS // 3 :]
        yield f"{name}{mark}{index + 1}{mark} {clip(line, _LINE_CHARS)}"


def _nothing(wanted: Search, files: int, *, partly: bool) -> str:
    if not files:
        return "No files to search: check the path and the glob."
    said = "No matches in the files that were searched." if partly else "No matches."
    if not wanted.regex and re.search(r"\\[\w.(]|\.[*+]|\||^\^|\$$|\[.+-.+\]", wanted.query):
        return f"{said} The query was taken as plain text: set `regex` if it is one."
    if wanted.regex and re.search(r"\\[n|<>]", wanted.query):
        return f"{said} A regex matches one line at a time, with | for alternatives and \\b for a word's edge."
    return said


def _ignored(names: Sequence[str]) -> list[str]:
    return [f"[Ignored, unless given as the path: {_some(names)}]"] if names else []


def _skipped(heading: str, reasons: Mapping[str, str]) -> list[str]:
    ordered = sorted(reasons, key=lambda name: (reasons[name] == _BINARY, name))
    return [f"[{heading}: {_some([f'{name} ({reasons[name]})' for name in ordered])}]"] if reasons else []


def _some(names: Collection[str]) -> str:
    more = f" and {len(names) - _MAX_NAMED:,} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(map(project.shown, list(names)[:_MAX_NAMED])) + more
