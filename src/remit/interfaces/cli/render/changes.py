"""Changed files, as a person reads them at a terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from remit.domain.states import ChangeState
from remit.domain.text import file_name
from remit.interfaces.cli.render.terminal import text
from remit.services.core import views

_STYLES = {"added": "green", "deleted": "red"}
_LINE_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": ""}
_SHOWN = 20


def listed(changes: Sequence[views.Change], most: int | None = _SHOWN) -> Text:
    shown = changes[:most]
    names = [text(file_name(f"{each.old_path} -> {each.path}" if each.old_path else each.path)) for each in shown]
    width = min(max(name.cell_len for name in names), 60)
    lines = [
        Text.assemble(
            text(f"{each.status:<9}", _STYLES.get(each.status, "yellow")),
            name,
            " " * (max(width - name.cell_len, 0) + 2),
            (f"+{each.added:,}", "green"),
            (f" -{each.removed:,}", "red"),
        )
        for each, name in zip(shown, names, strict=True)
    ]
    if len(changes) > 1:
        added, removed = sum(each.added for each in changes), sum(each.removed for each in changes)
        more = f"and {len(changes) - len(shown):,} more: " if len(shown) < len(changes) else ""
        lines.append(text(f"{more}{len(changes):,} files, +{added:,} -{removed:,}", "dim"))
    return Text("\n").join(lines)


def patch(data: bytes) -> Text:
    """Control characters are spelt out. So is a carriage return, or a change of line endings would look like none."""
    lines = data.decode(errors="backslashreplace").replace("\r", "\\r").split("\n")
    return Text("\n").join(text(line, _LINE_STYLES.get(line[:1], "bold")) for line in lines)


def ways_round(command: str, ref: object) -> str:
    return (
        f"Put it on a branch with:  {command} apply {ref} --branch NAME\n"
        f"Or put that right, and then:  {command} apply {ref}"
    )


def in_place(reason: str) -> str:
    return f"This goal works in the folder itself, since {reason}. Work that is rejected stays there until you undo it."


def outcome(work: views.WithFiles, command: str, ref: object) -> Iterator[Text]:
    """What it changed, where that is now, and how to read, apply or undo it."""
    files = work.files
    if work.changes:
        yield text(f"\nChanged files{f', {files.standing(work.applied)}' if files else ''}:", "bold")
        yield listed(work.changes)
    yield from (text(line, "yellow") for line in (files.warnings if files else ()))
    if not work.changes or (files and files.pruned_at):
        return
    yield text(f"Read it with:  {command} diff {ref}")
    if work.held_back:
        yield text(ways_round(command, ref))
    elif files and not work.applied:
        yield text(f"Apply it with:  {command} apply {ref}  (or add --branch NAME)")
    if files and files.state == ChangeState.APPLIED:
        yield text(f"Undo it with:  {command} undo {ref}")
