"""Terminal building blocks. Users' and models' words always pass through `text`, so they are never markup."""

import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from remit.domain.ids import short_id
from remit.domain.money import total
from remit.domain.text import one_line, printable
from remit.services.core import views

T = TypeVar("T")
_PIPED_WIDTH = 400  # so that a pipe gets whole lines
_LABEL_WIDTH = 24
_LEAST_WIDTH = 20


class _Piped(Console):
    """A table pads every line to its widest, which a pager or a log would wrap into blank lines."""

    def print(self, *objects: Any, **options: Any) -> None:
        with self.capture() as captured:
            super().print(*objects, **options)
        print("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), end="", file=self.file, flush=True)


def _console(*, stderr: bool) -> Console:
    kind, width = (Console, None) if (sys.stderr if stderr else sys.stdout).isatty() else (_Piped, _PIPED_WIDTH)
    return kind(highlight=False, markup=False, emoji=False, stderr=stderr, width=width)


out, err = _console(stderr=False), _console(stderr=True)

_STYLES = {
    "green": ("succeeded", "done", "completed", "verified"),
    "red": ("failed", "stuck", "rejected", "quarantined"),
    "yellow": ("waiting", "paused", "proposed", "draft", "unverified"),
    "cyan": ("running", "active", "claimed", "in_progress", "awaiting_verification"),
}


def text(value: object, style: str = "") -> Text:
    return Text(printable("" if value is None else str(value)), style)


def heading(value: str, style: str = "") -> Text:
    """Whole, but on one line, so that it can't pass for the lines below it."""
    return text(" ".join(value.split()), style)


def brief(value: str | None, limit: int = 60) -> Text:
    return text(one_line(value or "", limit))


def status(name: str) -> Text:
    return text(name.replace("_", " "), next((style for style, names in _STYLES.items() if name in names), "dim"))


def run_ref(run_id: str, console: Console = err) -> str:
    """Short where a person will type it. A log or a script gets the whole id, which stays unique for good."""
    return short_id(run_id) if console.is_terminal else run_id


def when(moment: datetime | None) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M") if moment else ""


def spend(micros: int | None, tokens: int, estimated: int = 0) -> str:
    return f"{total(micros, estimated)}, {tokens:,} tokens"


def say(*parts: str | Text) -> None:
    """A line of progress, on standard error."""
    err.print(Text.assemble(*(text(part) if isinstance(part, str) else part for part in parts)), soft_wrap=True)


def _cell(value: object) -> Text:
    return value if isinstance(value, Text) else text(value)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """The first column is an id to copy, so it is never cut."""
    cells = [[_cell(value) for value in row] for row in rows]
    grid = Table(box=None, pad_edge=False, header_style="dim")
    for index, name in enumerate(headings):
        widest = max((len(str(row[0])) for row in cells), default=0) if index == 0 else None
        grid.add_column(name.upper(), no_wrap=index < len(headings) - 1, min_width=widest, overflow="ellipsis")
    for row in cells:
        grid.add_row(*row)
    return grid


def _fitted(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> RenderableType:
    """A table. If its last column would be squeezed to a word a line, that goes under each row instead."""
    cells = [[text(name.upper(), "dim") for name in headings], *([_cell(value) for value in row] for row in rows)]
    *widths, last = (max(cell.cell_len for cell in column) for column in zip(*cells, strict=True))
    if out.width - sum(widths) - 2 * len(widths) >= min(last, _LEAST_WIDTH):
        return table(headings, cells[1:])
    lines: list[RenderableType] = []
    for index, (*first, rest) in enumerate(cells):
        lines.append(
            Text("  ").join(cell + " " * (width - cell.cell_len) for cell, width in zip(first, widths, strict=True))
        )
        lines += [Padding.indent(rest, 2)] if index and rest else []
    return Group(*lines)


def fields(**values: object) -> Table:
    """Labelled values. Empty ones are left out."""
    return labelled(
        (label.replace("_", " "), ", ".join(value) if isinstance(value, list) else value)
        for label, value in values.items()
        if value not in (None, "", [])
    )


def labelled(rows: Iterable[tuple[str, object]]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", max_width=_LABEL_WIDTH, overflow="fold")
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(heading(label), _cell(value))
    return grid


def listing(
    headings: Sequence[str], row: Callable[[T], Sequence[object]], empty: str
) -> Callable[[views.Page[T]], None]:
    def render(page: views.Page[T]) -> None:
        out.print(_fitted(headings, map(row, page.items)) if page.items else empty)
        if page.next:
            say(f"There are more: add --cursor {page.next}")

    return render
