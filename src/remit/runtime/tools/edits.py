"""The tools that change files. Each keeps what the model couldn't see or didn't touch."""

import os
import re
import threading
from itertools import islice
from pathlib import Path

from pydantic import Field

from remit.domain.errors import Conflict, Forbidden, Invalid, TooLarge
from remit.domain.masking import Masker
from remit.domain.specs import Spec
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, builtin
from remit.runtime.sandbox.paths import Workspace
from remit.runtime.tools import disk, lines, project, seen

_MAX_MOVED = 5000
_MAX_BESIDE_SECRETS = 500
_AROUND = 2
_PAGE_NOTE = re.compile(r"^\[Lines \d+-\d+ of \d+\..*\]\n?\Z", re.MULTILINE)
_writing = threading.Lock()  # two agents must not both pass the check and then both write


class Write(Spec):
    path: str
    content: str


@builtin()
def write_file(context: RunContext, wanted: Write) -> Output:
    """Create a file, or replace one that you have read in full."""
    workspace = Workspace(context)
    path = workspace.resolve(wanted.path)
    name = workspace.name(path)
    workspace.check_writable(path)
    if wanted.path.endswith("/"):
        raise Invalid(f"{wanted.path} names a folder. Give a file's path: its folders are made for it.")
    with _writing:
        before, data, note = disk.read(path, name) if os.path.lexists(path) else b"", wanted.content.encode(), ""
        if data != before:
            _check_replaceable(context, name, before)
            data, note = written(context, name, before, wanted.content)
        if data != before or not path.exists():
            note += disk.replace(workspace, path, data)
    return Output(f"Wrote {len(data):,} bytes to {name}.{note}", extra=seen.version(name, data))


def written(context: RunContext, name: str, before: bytes, content: str) -> tuple[bytes, str]:
    """The bytes that write_file would leave, and what the model must be told of them."""
    text = disk.decode(before, name)
    bare = _without_numbers(context, content, text)
    return _encoded(before, _in_the_form_of(text, bare)), " The line numbers were left out." if bare != content else ""


def _check_replaceable(context: RunContext, name: str, data: bytes) -> None:
    """The model must be able to write all of the file back."""
    text = disk.decode(data, name)
    if context.masker.text(text) != text:
        what = "a NUL character" if "\0" in text else "a secret"
        raise Conflict(f"{name} holds {what} that you can't see, and replacing the file would lose it. Use edit_file.")
    if (line := seen.first_unseen_line(context.transcript, name, data)) is None:
        return
    if seen.has_changed(context.transcript, name, data):
        raise Conflict(f"{name} has changed since you read it. Read it again, or use edit_file.")
    if line == 1:
        raise Conflict(f"{name} already exists, and you haven't read it in full. Read it first, or use edit_file.")
    raise Conflict(f"You haven't seen the whole of {name}. Use edit_file, or first read on from line {line}.")


def _without_numbers(context: RunContext, content: str, file: str, line: int = 1) -> str:
    """Models copy the line numbers that they were shown. Text for that `line` may also really begin that way."""
    bare = _PAGE_NOTE.sub("", content)
    if not lines.NUMBER.search(bare):
        return content
    all_numbered = _is_numbered(bare)
    if lines.NUMBER.search(file):  # only a number on top of the file's own is surely one of ours
        rest = lines.NUMBER.sub("", bare)
        ours = all_numbered and not set(lines.split(rest)).isdisjoint(filter(None, lines.split(file)))
        return rest if ours else content
    in_step = file and all_numbered and bare.lstrip().startswith(f"{line}|")
    if not (in_step or seen.quotes_numbered_lines(context.transcript, bare)):
        return content
    if not all_numbered:
        raise Invalid("Some lines start with read_file's line numbers, such as `1|`. Send the text without them.")
    return lines.NUMBER.sub("", bare)


def _is_numbered(text: str) -> bool:
    return all(lines.NUMBER.match(line) for line in lines.split(text) if line.strip())


def _in_the_form_of(before: str, content: str) -> str:
    """A model isn't shown line endings, or whether the last line has one."""
    if not (before and content):
        return content
    if before.endswith("\n") and not content.endswith("\n"):
        content += "\r\n" if "\r\n" in content else "\n"
    elif not before.endswith("\n"):
        old, new = lines.split(before), lines.split(content)
        if old[-1] == new[-1] and old != new:
            content = re.sub(r"\r?\n\Z", "", content)
    return content if "\r\n" in content else lines.with_endings_of(before, content)


def _encoded(before: bytes, text: str) -> bytes:
    return (disk.BOM + text.removeprefix(disk.BOM) if before.startswith(disk.BOM.encode()) else text).encode()


class Edit(Spec):
    path: str
    old: str = Field(min_length=1, description="Exact text, without line numbers.")
    new: str
    all: bool | None = Field(None, description="Replace every match.")


@builtin()
def edit_file(context: RunContext, wanted: Edit) -> Output:
    """Replace text that appears exactly once in a file."""
    workspace, masker = Workspace(context), context.masker
    path = project.existing(workspace, wanted.path)
    name = workspace.name(path)
    workspace.check_writable(path)
    with _writing:
        before = disk.read(path, name)
        data, shown, after, places = edited(context, name, before, wanted)
        note = disk.replace(workspace, path, data)
    was, now = lines.split(shown), lines.split(masker.text(after))
    head, tail = lines.shared_ends(was, now)
    around = lines.numbered(now, head - _AROUND, len(now) - tail + _AROUND)
    count = f" in {len(places)} places" if len(places) > 1 else ""
    extra = seen.version(name, data) | {"before": seen.version(name, before)["sha256"]}
    return Output(f"Edited {name}{count}.{note}\n{around}".removesuffix("\n"), extra=extra)


def edited(context: RunContext, name: str, before: bytes, wanted: Edit) -> tuple[bytes, str, str, list[int]]:
    """The bytes that edit_file would leave, the masked text before it, the text after it, and where it matched."""
    masker = context.masker
    raw = disk.decode(before, name)
    exact = "\r" in wanted.old + wanted.new and wanted.old in masker.text(raw)  # it means the endings it wrote
    text, old, new = (each if exact else lines.plain(each) for each in (raw, wanted.old, wanted.new))
    shown = masker.text(text)
    if old not in shown and _is_numbered(old):
        old, new = lines.NUMBER.sub("", old) or old, lines.NUMBER.sub("", new)
    else:
        new = _without_numbers(context, new, text, shown.partition(old)[0].count("\n") + 1)
    places = _places(masker, text, shown, old, overlapping=not wanted.all)
    if not places or (len(places) > 1 and not wanted.all):
        raise Invalid(_mismatch(name, shown, old, len(places)))
    if old == new:
        raise Invalid("`old` and `new` are the same, so nothing would change.")
    kept = zip([0, *(place + len(old) for place in places)], [*places, len(text)], strict=True)
    after = new.join(text[start:end] for start, end in kept)
    data = _encoded(before, after if exact else lines.with_endings_of(raw, after))
    return data, shown, after, places


def _places(masker: Masker, text: str, shown: str, old: str, *, overlapping: bool) -> list[int]:
    """Where `old` is, apart from within secrets: an edit must neither change one nor confirm a guess at one."""
    if old not in shown:
        return []
    places, place = [], text.find(old)
    while place >= 0:
        places.append(place)
        place = text.find(old, place + (1 if overlapping and len(places) == 1 else len(old)))
    if shown == text:
        return places
    if shown.count(old) > _MAX_BESIDE_SECRETS:
        raise TooLarge(f"`old` appears over {_MAX_BESIDE_SECRETS} times in a file with a secret. Give longer text.")
    return [at for at in places if masker.text(text[:at]) + old + masker.text(text[at + len(old) :]) == shown]


def _mismatch(name: str, shown: str, old: str, count: int) -> str:
    problem = f"`old` appears {count} times in {name}"
    if count:
        found = [shown.count("\n", 0, each.start()) + 1 for each in islice(re.finditer(re.escape(old), shown), 10)]
        where = ", ".join(map(str, dict.fromkeys(found)))
        return f"{problem}, at lines {where}{'…' * (count > 10)}. Include the text around one, or set `all`."
    if "[secret:" in old and old in shown:
        return f"`old` holds a masked secret, which can't be edited. Edit the text beside it in {name}."
    if near := lines.nearest(lines.split(shown), old):
        return f"{problem}. It must match exactly, spaces included. The nearest match is:\n{near}"
    return f"{problem}, and nothing is like it. Read the file again."


class Move(Spec):
    path: str
    to: str


@builtin()
def move_file(context: RunContext, wanted: Move) -> str:
    """Move or rename a file or folder."""
    workspace = Workspace(context)
    source, target = project.existing(workspace, wanted.path, follow=False), workspace.resolve(wanted.to, follow=False)
    if wanted.to.endswith("/") and not source.is_dir():
        target = workspace.resolve(wanted.to + source.name, follow=False)
    name, new_name = workspace.name(source), workspace.name(target)
    with _writing, disk.explaining(name):
        if os.path.lexists(target):
            raise Conflict(f"{new_name} already exists, and a move never replaces anything. Give a new full path.")
        view, old, new = workspace.view, workspace.folder / name, workspace.folder / new_name
        if new.is_relative_to(old):
            raise Invalid(f"{name} can't be moved into itself.")
        if source.is_dir() and (
            view.places(old) != [view.own(old)] or any(old in each.parents for each in view.layers)
        ):
            raise Forbidden(f"{name} holds ignored or very large files that your copy only shows. Move its parts.")
        for path in _with_contents(source, name):
            moved = view.own(new) / path.relative_to(source)
            if workspace.is_hidden(path) or workspace.is_hidden(moved):
                raise Forbidden(f"{name} holds private files, such as .git or .env. Move the others one by one.")
            workspace.check_writable(path)
            workspace.check_writable(moved)
            if path.is_symlink():
                _check_link_survives(workspace, path, new / path.relative_to(source), old)
            elif path == source:
                disk.check_not_read_only(path, name)
        (target := view.take_over(new)).parent.mkdir(parents=True, exist_ok=True)
        view.take_over(old).rename(target)
        view.hide(old)
    return f"Moved {name} to {new_name}."


def _with_contents(source: Path, name: str) -> list[Path]:
    def fail(error: OSError) -> None:
        raise error

    paths = [source]
    if source.is_dir() and not source.is_symlink():
        for folder, folders, names in os.walk(source, onerror=fail):
            paths += [Path(folder, each) for each in (*folders, *names)]
            if len(paths) > _MAX_MOVED:
                raise TooLarge(f"{name} holds over {_MAX_MOVED:,} files, the most that one move takes. Move its parts.")
    return paths


def _check_link_survives(workspace: Workspace, link: Path, moved: Path, source: Path) -> None:
    name = workspace.name(link)
    was, will_be = (Path(os.path.normpath(each.parent / link.readlink())) for each in (workspace.folder / name, moved))
    if was != will_be and not was.is_relative_to(source):
        raise Conflict(f"{name} is a relative link, and would point somewhere else after the move.")


class Delete(Spec):
    path: str


@builtin()
def delete_file(context: RunContext, wanted: Delete) -> Output:
    """Delete a file or an empty folder."""
    workspace = Workspace(context)
    path = project.existing(workspace, wanted.path, follow=False)
    name = workspace.name(path)
    workspace.check_writable(path)
    view, known = workspace.view, workspace.folder / name
    with _writing, disk.explaining(name):
        if path.is_symlink():
            view.remove(known)
            return Output(f"Deleted the link {name}, and not what it points to.")
        if path.is_dir():
            if path == workspace.root or view.entries(known):
                raise Conflict(f"{name} is a folder that isn't empty. Delete its files first.")
            view.remove(known)
            return Output(f"Deleted the empty folder {name}.")
        disk.check_not_read_only(path, name)
        if (size := path.stat().st_size) <= disk.MAX_FILE_BYTES:
            data = disk.read(path, name)
            if seen.has_changed(context.transcript, name, data):
                raise Conflict(f"{name} has changed since you read it. Read it again first.")
            if not disk.is_binary(data) and context.masker.text(text := data.decode(errors="replace")) != text:
                raise Conflict(f"{name} holds a secret that you can't see, and deleting the file would lose it.")
        view.remove(known)
    return Output(f"Deleted {name} ({size:,} bytes).", extra={"file": name, "sha256": None})
