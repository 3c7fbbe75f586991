"""The file tools."""

import contextlib
import hashlib
import os
import stat
import threading
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path

from pydantic import Field

from remit.domain.errors import Conflict, Forbidden, Invalid, TooLarge
from remit.domain.ids import new_id
from remit.domain.specs import Spec
from remit.domain.text import clip
from remit.runtime.core.context import RunContext
from remit.runtime.core.tool import Output, builtin
from remit.runtime.sandbox.paths import Workspace

MAX_FILE_BYTES = 20_000_000
_READ_CHARS = 500_000
_MAX_LISTED, _MAX_MATCHES = 1000, 200
_SKIPPED = {"node_modules", "__pycache__", ".venv"}
_writing = threading.Lock()  # two agents must not both pass the check and then both write


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Invalid(f"There is no file or folder named {name}.") from None
    except OSError as error:
        raise Invalid(f"{name}: {error.strerror}.") from None


def _bytes(path: Path, name: str) -> bytes:
    with _explaining(name):
        size = path.stat().st_size
        if not path.is_file():
            raise Invalid(f"{name} is a folder or a device, not a file.")
        if size > MAX_FILE_BYTES:
            raise TooLarge(f"{name} is over {MAX_FILE_BYTES // 10**6} MB, the most that the file tools take.")
        return path.read_bytes()


def _text(data: bytes, name: str, errors: str = "strict") -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if "\x00" not in (text := data.decode("utf-8", errors))[:8000]:
            return text
    raise Invalid(f"{name} is not UTF-8 text. Save it as UTF-8 if it is text.")


def _is_utf8(data: bytes) -> bool:
    return data.decode(errors="replace").encode() == data


def text_of(path: Path, name: str) -> str:
    return _text(_bytes(path, name), name, "replace").removeprefix("\ufeff")


def _seen(name: str, data: bytes) -> dict[str, str]:
    return {"file": name, "sha256": hashlib.sha256(data).hexdigest()}


class Read(Spec):
    path: str
    offset: int = Field(0, ge=0, description="Characters to skip, for a very long file.")


@builtin(read_only=True, idempotent=True)
def read_file(context: RunContext, wanted: Read) -> Output:
    """Read a text file."""
    workspace = Workspace(context)
    path = workspace.resolve(wanted.path)
    data = _bytes(path, wanted.path)
    text = context.masker.text(_text(data, wanted.path, "replace").removeprefix("\ufeff"))
    end = wanted.offset + _READ_CHARS
    more = f"\n[The file goes on: read it with offset={end}]" if end < len(text) else ""
    if not _is_utf8(data):
        more += "\n[The file is not UTF-8: each \ufffd stands for a character that could not be read.]"
    return Output(text[wanted.offset : end] + more, extra=_seen(workspace.name(path), data))


def _walk(workspace: Workspace, top: str, pattern: str) -> Iterator[Path]:
    start = workspace.resolve(top)
    with _explaining(top):
        start.stat()
    if start.is_file():
        yield start
    for folder, folders, names in os.walk(start):
        folders[:] = sorted(n for n in folders if n not in _SKIPPED and not workspace.is_hidden(Path(folder, n)))
        for path in (Path(folder, name) for name in sorted(names)):
            target = Path(os.path.realpath(path))
            reachable = target.is_relative_to(workspace.root) and not (
                workspace.is_hidden(target) or workspace.is_hidden(path)
            )
            if reachable and (
                fnmatch(path.name, pattern.removeprefix("**/")) or fnmatch(workspace.name(path), pattern)
            ):
                yield path


def _capped(lines: Iterator[str], limit: int, nothing: str) -> str:
    found = list(islice(lines, limit + 1))
    more = [f"[Only the first {limit} are shown. Narrow the path or the pattern.]"] if len(found) > limit else []
    return "\n".join(found[:limit] + more) or nothing


class Listing(Spec):
    path: str = "."
    glob: str = Field("*", description="Such as *.md")


@builtin(read_only=True, idempotent=True)
def list_files(context: RunContext, wanted: Listing) -> str:
    """List the files in a folder and the folders below it."""
    workspace = Workspace(context)
    return _capped(map(workspace.name, _walk(workspace, wanted.path, wanted.glob)), _MAX_LISTED, "No files.")


class Search(Listing):
    query: str = Field(min_length=1, description="Plain text, in any case. Not a regular expression.")


@builtin(read_only=True, idempotent=True)
def search_files(context: RunContext, wanted: Search) -> str:
    """Find the lines that contain some text."""
    workspace, query = Workspace(context), wanted.query.casefold()

    def matches() -> Iterator[str]:
        for path in _walk(workspace, wanted.path, wanted.glob):
            name = workspace.name(path)
            with contextlib.suppress(Invalid):  # binary, huge or unreadable
                if query not in (text := text_of(path, name)).casefold():
                    continue
                # Matched again once masked, so that a search can't confirm a guess at part of a secret.
                lines = context.masker.text(text).replace("\r\n", "\n").split("\n")
                yield from (
                    f"{name}:{n}: {clip(line, 300)}" for n, line in enumerate(lines, 1) if query in line.casefold()
                )

    return _capped(matches(), _MAX_MATCHES, "No matches.")


def _current(context: RunContext, path: Path, name: str) -> bytes:
    """The file's bytes, if they are the ones that this run last saw."""
    data, known = _bytes(path, name), context.transcript.files.get(name)
    if known != _seen(name, data)["sha256"]:
        problem = "has changed since you read it" if known else "already exists, and you haven't read it"
        raise Conflict(f"{name} {problem}. Read it first, or write to another file.")
    return data


def _replace(path: Path, name: str, data: bytes) -> None:
    """Whole or not at all, and on disk before the step says so."""
    draft = path.with_name(f".remit-{new_id()}")
    with _explaining(name):
        mode = path.stat().st_mode if path.exists() else None
        if mode is not None and not (mode & stat.S_IWUSR and os.access(path, os.W_OK)):  # a rename wouldn't ask
            raise Forbidden(f"{name} is read-only. Write to another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if mode is not None:
                    draft.chmod(mode)
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class Write(Spec):
    path: str
    content: str


@builtin()
def write_file(context: RunContext, wanted: Write) -> Output:
    """Create a file, or replace one that you have read."""
    workspace = Workspace(context)
    path = workspace.resolve(wanted.path)
    name, data = workspace.name(path), wanted.content.encode()
    workspace.check_writable(path)
    with _writing:
        if path.exists() and _bytes(path, name) != data:
            _check_seen_whole(context, _current(context, path, name), name)
        _replace(path, name, data)
    return Output(f"Wrote {len(data):,} bytes to {name}.", extra=_seen(name, data))


def _check_seen_whole(context: RunContext, data: bytes, name: str) -> None:
    """A model can't write back what it wasn't shown: characters in another encoding, or a secret."""
    text = _text(data, name).replace("\x00", "")
    if context.masker.text(text) != text:
        raise Conflict(
            f"{name} holds a secret that you can't see, and replacing the file would lose it. Use edit_file."
        )


class Edit(Spec):
    path: str
    old: str = Field(min_length=1, description="Text that appears exactly once in the file.")
    new: str


@builtin()
def edit_file(context: RunContext, wanted: Edit) -> Output:
    """Replace one piece of text in a file that you have read."""
    workspace = Workspace(context)
    path = workspace.resolve(wanted.path)
    name, old, new = workspace.name(path), wanted.old, wanted.new
    workspace.check_writable(path)
    with _writing:
        text = _text(_current(context, path, name), name)
        if "\r\n" in text and "\r" not in old + new:  # models write bare newlines
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        # Counted in what the model was shown too, so that an edit can't probe a secret.
        if (count := min(text.count(old), context.masker.text(text).count(old))) != 1 or text.count(old) != 1:
            raise Invalid(f"`old` appears {count} times in {name}. Give text that appears exactly once.")
        data = text.replace(old, new).encode()
        _replace(path, name, data)
    return Output(f"Edited {name}.", extra=_seen(name, data))


TOOLS = (read_file, list_files, search_files, write_file, edit_file)
