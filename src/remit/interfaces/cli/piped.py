"""Reading standard input: what is piped into a prompt, or a secret's value."""

import contextlib
import os
import select
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from remit import inputs
from remit.domain.errors import Invalid
from remit.interfaces.cli.render.terminal import say
from remit.services.core.vault import MAX_SECRET_BYTES

MAX_BYTES = 1_000_000
PATIENCE_SECONDS = 3
_STDIN = 0


def with_input(words: str | None, wanted: bool | None) -> str | None:
    """`words`, and then standard input if there is any. `wanted` is --stdin or --no-stdin."""
    if wanted is False or not (wanted or _is_offered()):
        return words
    remedy = "Save it in the working folder, and name the file in the prompt."
    text = _decode(inputs.join(_chunks("Pass --no-stdin."), MAX_BYTES, "Standard input", remedy))
    _return_to_terminal()
    if not text.strip():
        if sys.stderr.isatty():  # a script's empty input is no news
            say("Standard input is empty.")
        return words
    if not (words and words.strip()):
        return text
    say(f"Added {len(text):,} characters of standard input.")
    return f"{words}\n\n<stdin>\n{text.rstrip()}\n</stdin>"


def secret() -> str:
    """Without the line ending that `echo` adds. Storing it refuses what isn't text."""
    remedy = "Give a secret of at most 64 KB."
    data = inputs.join(_chunks("Pipe the value in."), MAX_SECRET_BYTES + len("\r\n"), "Standard input", remedy)
    return data.decode(errors="surrogateescape").removesuffix("\n").removesuffix("\r")


def is_stdin(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(_STDIN))
    except OSError:
        return False


def _is_offered() -> bool:
    if sys.stdin is None:  # it was closed
        return False
    status = os.fstat(_STDIN)
    if stat.S_ISREG(status.st_mode):
        position = os.lseek(_STDIN, 0, os.SEEK_CUR)
        if 0 < position < status.st_size:  # as in `while read ...; done < list`
            say("Standard input is left alone, since another command has begun to read it. --stdin adds the rest.")
        return position == 0
    if not (stat.S_ISFIFO(status.st_mode) or stat.S_ISSOCK(status.st_mode)):
        return False
    if _is_ready(PATIENCE_SECONDS):
        return True
    if stat.S_ISFIFO(status.st_mode) and _has_producer(status):  # one socket may be this process's input and output
        say("Waiting for the command that is piped in. --no-stdin goes without it.")
        return True
    if _is_ready(0):  # the producer ended while it was looked for
        return True
    say(
        f"Nothing came on standard input in {PATIENCE_SECONDS} s, so it is left out. "
        "--stdin waits for it, and --no-stdin saves the wait."
    )
    return False


def _is_ready(seconds: float) -> bool:
    return bool(select.select([_STDIN], [], [], seconds)[0])


def _has_producer(pipe: os.stat_result) -> bool:
    """Whether the pipe is some process's standard output, as in `a | b`. One that was only left open is not."""
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if os.path.samestat(pipe, (process / "fd/1").stat()):
                return True
    return False


def _chunks(remedy: str) -> Iterator[bytes]:
    begun = told = False
    while True:
        if begun and not told and (told := not _is_ready(PATIENCE_SECONDS)):
            say("Waiting for the end of standard input.")
        try:
            select.select([_STDIN], [], [])  # the caller may have made it non-blocking
            chunk = os.read(_STDIN, inputs.CHUNK_BYTES)
        except OSError as error:
            raise Invalid(f"Standard input can't be read: {error.strerror}. {remedy}") from None
        if not chunk:
            return
        begun = True
        yield chunk


def _decode(data: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode("utf-8-sig")):
            return text
    raise Invalid(
        "Standard input is binary, or text that is not UTF-8. Convert it, for example with iconv, or pass --no-stdin."
    )


def _return_to_terminal() -> None:
    """The pipe is used up, so questions are answered at the terminal, if there is one."""
    if sys.stderr.isatty():
        with contextlib.suppress(OSError), Path("/dev/tty").open("rb") as terminal:
            os.dup2(terminal.fileno(), _STDIN)
