"""Whether a check failed for want of something that the sandbox hides.

The output is partly the agent's work, so it can forge any of this. That gains it nothing, since a person then decides.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from remit.domain.private_files import is_env_file
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox.mounts import Surroundings
from remit.workspaces.repositories import repository_of, start_of

_LINE_CHARS, _MOST_LINES = 1000, 200
_MISSING = re.compile(
    r"(?i)no such file|ENOENT|not found|(can(no|')t|could(n't| not)|failed to|unable to) (find|open|read|access|load)"
    r"|does(n't| not) exist"
)
_START = r"(?:/|~/|\$HOME/|\.\.?/)"
_PATH = re.compile(rf"""(['"`])({_START}[^'"`]+)\1|(?<![\w.:/}})*-])({_START}[^\s'"`:;,|&<>()\[\]]+)""")
# An assertion that failed has judged the work, whatever else went wrong beside it.
_ASSERTION = re.compile(
    r"(?m)Assertion(Failed)?Error|^E +assert |[Aa]ssertion\b.{0,200}\bfailed|ERR_ASSERTION|expect\(received\)"
)
# What looks like a path there is a route, or is relative to a source file.
_NOT_A_FILE = re.compile(r"\b404\b|(module|import|resolve) ['\"]\.")
_LAST_WORD = re.compile(r"""([^\s'";&|()]+)['"]?(?:\s+\]\]?)?\s*(?:[;&|)\n]|\Z)""")
_NO_NETWORK = re.compile(
    r"(?i)temporary failure (in name resolution|resolving)|(could not|couldn't|failed to) resolve (host|proxy|address)"
    r"|network is unreachable|EAI_AGAIN|ENETUNREACH|getaddrinfo ENOTFOUND|failed to lookup address"
    r"|UnknownHostException|dial tcp: lookup"
)
_REFUSED = re.compile(r"(?i)connection refused|ECONNREFUSED|(could not|couldn't|failed to) connect|name or service not")
_UNSET = re.compile(r"(?i)KeyError|not set|unset|unbound|missing|required|not found|undefined|not defined|not present")
_ENVIRONMENT = re.compile(r"(?i)environ|\benv\b|variable|not set|frozen os|\bos\.py")
_VARIABLE = re.compile(r"(?m)^\s*(?:export\s+)?([A-Z][A-Z0-9_]{2,})\s*=\s*\S")
_HIDES_FILES = re.compile(
    rf"{_MISSING.pattern}|read-only file system|no module named|not a git repository"
    r"|(?<![\w.])\.env\b|not set|environ\b|offline mode"
)
_SHOW_IT = "List it under the sandbox_paths setting"


def evidence(context: RunContext, command: str, cwd: str, done: sandbox.Finished) -> str | None:
    """What the check lacked, and the remedy. It tells of the host's files, so it is only for a person."""
    if sandbox.problem(context.settings) or _ASSERTION.search(done.output):
        return None
    folder, lines = context.workdir(), [line[:_LINE_CHARS] for line in done.output.splitlines()]
    outside = Surroundings(context.settings, folder)
    # A command such as `test -f` or `grep -q` fails without a word. The file that it read is its last argument.
    read = [] if lines else _LAST_WORD.findall(re.sub(r"\d?>&?\s*[^\s;&|)]+", "", command))
    if context.owner_is_admin:  # others must not learn what the server has
        said = (line for line in lines if _MISSING.search(line) and not _NOT_A_FILE.search(line))
        if path := next(_hidden_paths([*islice(said, _MOST_LINES), *read], folder, folder / cwd, outside), None):
            return f"It needs {path}, which is on this machine but not in the sandbox. {_SHOW_IT}."
        found = repository_of(folder) if "not a git repository" in done.output and not context.copy else None
        if found and found.top != folder and not outside.shows(found.top):
            return f"It needs the repository {found.top}, but the sandbox shows only the working folder. {_SHOW_IT}."
    if not done.had_network and _NO_NETWORK.search(done.output):
        return (
            "It needs the network, which the sandbox hides. Add `network` to the goal's tools, or list a cache of what "
            "it fetches under the sandbox_paths setting."
        )
    for file in _env_files(folder, cwd, outside):
        if _needs(file, read, lines):
            return f"It needs {file}, which the sandbox hides. {_SHOW_IT}, which shows it to agents' commands too."
    return None


def suspicion(context: RunContext, done: sandbox.Finished) -> str:
    """A sentence to add to a rejection that the sandbox may have caused, or nothing."""
    if not done.exit_code or sandbox.problem(context.settings):
        return ""
    if not done.had_network and (_REFUSED.search(done.output) or _NO_NETWORK.search(done.output)):
        return "The sandbox may be the cause: a check can't reach the network or this machine's services."
    if context.copy and re.search(r"(?i)resource busy|EBUSY", done.output):
        return "The sandbox may be the cause: a large ignored folder can be emptied there, but not removed."
    if context.copy and re.search(r"(?i)cross-device link|EXDEV", done.output):
        return "The sandbox may be the cause: each ignored folder is a file system of its own there."
    if _HIDES_FILES.search(done.output):
        return "The sandbox may be the cause: it hides .env files, and what is outside the folder and sandbox_paths."
    return ""


def _hidden_paths(lines: list[str], folder: Path, cwd: Path, outside: Surroundings) -> Iterator[Path]:
    names = dict.fromkeys(found[2] or found[3] for line in lines for found in _PATH.finditer(line))
    for name in islice(names, _MOST_LINES):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            path = Path(os.path.normpath(cwd / Path(name.replace("$HOME/", "~/")).expanduser()))
            # A link in the folder may lead out of it.
            real = path.resolve(strict=True)
            is_there = real.is_relative_to(folder) or outside.shows(real) or path.parts[1:2] in (("proc",), ("dev",))
            is_on_the_way = folder.is_relative_to(real) or real in outside.fresh
            if not (is_there or is_on_the_way or any(map(real.is_relative_to, outside.hidden))):
                yield real


def _env_files(folder: Path, cwd: str, outside: Surroundings) -> Iterator[Path]:
    for place in dict.fromkeys((folder / cwd, folder)):
        with contextlib.suppress(OSError):
            yield from (
                path for path in sorted(place.iterdir()) if is_env_file(path.name) and path not in outside.named
            )


def _needs(file: Path, read: list[str], lines: list[str]) -> bool:
    """The output says that one of its variables isn't set, or the command reads it and fails without a word."""
    text = start_of(file).decode(errors="replace")
    if not any(map(_ENVIRONMENT.search, lines)):  # any dictionary can lack a key such as PORT
        return bool(text) and file.name in (word.removeprefix("./") for word in read)
    complaints = "\n".join(islice(filter(_UNSET.search, lines), _MOST_LINES))
    return not set(_VARIABLE.findall(text)).isdisjoint(re.findall(r"\w+", complaints))
