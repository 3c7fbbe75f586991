"""What a call of a file tool would change, as a diff for the person who is asked to approve it."""

import difflib
import hashlib
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

from remit.domain.errors import RemitError
from remit.domain.text import clip
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, edits
from remit.runtime.tools.lines import plain

TOOLS = ("write_file", "edit_file", "move_file", "delete_file")
MAX_LINES, _MAX_LINE_CHARS = 300, 500
_MAX_COMPARED_LINES = 20_000  # comparing takes quadratic time at worst
_CONTEXT = 3
_ABSENT = "/dev/null"


def preview(context: RunContext, tool: str, call: Any) -> dict[str, Any]:
    """The `diff`, and whether it was cut short. Empty if the file is out of reach, or the change can't be shown.

    `change_sha256` stays the same while the same lines would change, whatever happens elsewhere in the file.
    """
    try:
        lines = _diff(context, tool, call)
    except (RemitError, OSError, UnicodeError):  # the call itself will say what is wrong
        return {}
    if not lines:
        return {}
    shown = [clip(line, _MAX_LINE_CHARS) for line in lines[:MAX_LINES]]
    found = {"diff": "\n".join(shown), "diff_is_cut": shown != lines}
    if tool != "write_file":  # that one refuses a file that has changed
        changed = [line for line in lines if not line.startswith((" ", "@"))]
        found["change_sha256"] = hashlib.sha256(ascii(changed).encode()).hexdigest()
    return found


def _diff(context: RunContext, tool: str, call: Any) -> list[str]:
    workspace, given = Workspace(context), call.path
    path = workspace.resolve(given, follow=tool in ("write_file", "edit_file"))
    name = _name(workspace, path)
    if path.is_symlink():
        return []  # the text of its target is not what would go
    if tool == "move_file":
        target = workspace.resolve(call.to)
        is_plain = path.is_file() and not (target.exists() or call.to.endswith("/"))
        return [f"rename from {name}", f"rename to {_name(workspace, target)}"] if is_plain else []
    exists = path.exists()
    if not (exists or tool == "write_file"):
        return []
    data = disk.read(path, name) if exists else b""
    # Masked before it is cut, so that no cut leaves half a secret.
    before, after = (context.masker.text(disk.decode(each, name)) for each in (data, _after(context, name, data, call)))
    if before and after and ("\r\n" in before) != ("\r\n" in after):
        return []  # a diff wouldn't show that the line endings change
    old, new = f"a/{name}" if exists else _ABSENT, _ABSENT if tool == "delete_file" else f"b/{name}"
    return [f"--- {old}", f"+++ {new}", *_hunks(_lines(before), _lines(after))]


def _name(workspace: Workspace, path: Path) -> str:
    name = workspace.name(path)
    return name if name.isprintable() else ascii(name)  # a line break would pass for a line of the diff


def _after(context: RunContext, name: str, before: bytes, call: Any) -> bytes:
    if isinstance(call, edits.Write):
        return before if call.content.encode() == before else edits.written(context, name, before, call.content)[0]
    return edits.edited(context, name, before, call)[0] if isinstance(call, edits.Edit) else b""


def _lines(text: str) -> list[str]:
    *whole, rest = plain(text).split("\n")
    return [*whole, f"{rest}\n\\ No newline at end of file"] if rest else whole


def _hunks(before: list[str], after: list[str]) -> list[str]:
    """Only what lies between the first and the last change is compared, which keeps an edit of a long file quick."""
    start = max(0, _alike(before, after) - _CONTEXT)
    before, after = before[start:], after[start:]
    end = max(0, _alike(before[::-1], after[::-1]) - _CONTEXT)
    before, after = before[: len(before) - end], after[: len(after) - end]
    groups = [[("replace", 0, len(before), 0, len(after))]]
    if min(len(before), len(after)) <= _MAX_COMPARED_LINES:
        groups = [list(each) for each in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(_CONTEXT)]
    lines: list[str] = []
    for group in groups:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        lines.append(
            f"@@ -{_span(start + old_from, old_to - old_from)} +{_span(start + new_from, new_to - new_from)} @@"
        )
        for kind, a, b, c, d in group:
            lines += [(" " if kind == "equal" else "-") + line for line in before[a:b]]
            lines += [f"+{line}" for line in after[c:d] if kind != "equal"]
    return lines


def _alike(before: list[str], after: list[str]) -> int:
    return sum(takewhile(bool, map(eq, before, after)))


def _span(start: int, length: int) -> str:
    return f"{start + bool(length)},{length}"
