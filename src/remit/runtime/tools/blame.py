"""Whether a check failed for want of something that the sandbox hides.

The output is partly the agent's work, so it can forge any of this. That gains it nothing, since a person then decides.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from remit.domain.private_files import is_env_file
from remit.runtime import sandbox
from remit.runtime.core.context import RunContext
from remit.runtime.sandbox import limits, project_tools
from remit.runtime.sandbox.mounts import Surroundings
from remit.settings import Settings
from remit.workspaces import host
from remit.workspaces.jails.bubblewrap import Bubblewrap
from remit.workspaces.repositories import start_of

_LINE_CHARS, _MOST_LINES = 1000, 200
_MISSING = re.compile(
    r"(?i)no such file|ENOENT|not found|(can(no|')t|could(n't| not)|failed to|unable to) (find|open|read|access|load)"
    r"|does(n't| not) exist|operation not permitted|EPERM"  # the last two are how macOS hides a file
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
    # A package manager that misses something in its cache.
    r"|ENOTCACHED|ERR_PNPM_NO_OFFLINE|using offline mode|offline was specified|Cannot access .* in offline mode"
    r"|lookup disabled by GOPROXY=off|network connectivity is disabled|network was disabled"
)
_REFUSED = re.compile(r"(?i)connection refused|ECONNREFUSED|(could not|couldn't|failed to) connect|name or service not")
_UNSET = re.compile(r"(?i)KeyError|not set|unset|unbound|missing|required|not found|undefined|not defined|not present")
_ENVIRONMENT = re.compile(r"(?i)environ|\benv\b|variable|not set|frozen os|\bos\.py")
_VARIABLE = re.compile(r"(?m)^\s*(?:export\s+)?([A-Z][A-Z0-9_]{2,})\s*=\s*\S")
_HIDES_FILES = re.compile(
    rf"{_MISSING.pattern}|read-only file system|no module named|not a git repository"
    r"|(?<![\w.])\.env\b|not set|environ\b|offline mode"
)
_READ_ONLY_CACHE = re.compile(r"(?i)(cache|/registry/|/\.m2/|/pkg/mod/|/store/).{0,300}(read-only file|cross-device)")
_NO_SPACE = re.compile(r"(?i)no space left on device|ENOSPC")
# What a tool says when it finds no project. It would have looked in the folders above.
_NO_PROJECT = {
    "package.json": r"(?i)(ENOENT|not find|n't find|\bno\b).{0,400}package\.json",
    "pnpm-workspace.yaml": r"ERR_PNPM_(NO_IMPORTER_MANIFEST|WORKSPACE_PKG_NOT)",
    "Cargo.toml": r"could not find `Cargo\.toml`|failed to find a workspace root",
    "go.mod": r"go\.mod file not found|(cannot find|does not contain) main module",
    "pyproject.toml": r"(?i)(not find|\bno\b).{0,20}pyproject\.toml|is not a workspace member",
    "pom.xml": r"Non-resolvable parent POM",
    "settings.gradle": r"does not contain a Gradle build",
    "settings.gradle.kts": r"does not contain a Gradle build",
    ".git": r"not a git repository",
}
_NO_MODULE = re.compile(r"""(?:No module named|Cannot find (?:module|package)) ['"]?((?:@[\w.-]+/)?\w[\w-]*)""")
_NETWORK = "`network` among the goal's tools gives it."
_SHOW_IT = "List it under the sandbox_paths setting"


def evidence(context: RunContext, command: str, cwd: str, done: sandbox.Finished) -> str | None:
    """What the check lacked, and the remedy. It tells of the host's files, so it is only for a person."""
    if sandbox.problem(context.settings) or _ASSERTION.search(done.output):
        return None
    folder, lines = context.workdir(), [line[:_LINE_CHARS] for line in done.output.splitlines()]
    if full := no_space(context.settings, done.output):
        return full
    outside = sandbox.surroundings_of(context, cwd, network=done.had_network)
    # A command such as `test -f` or `grep -q` fails without a word. The file that it read is its last argument.
    read = [] if lines else _LAST_WORD.findall(re.sub(r"\d?>&?\s*[^\s;&|)]+", "", command))
    if context.owner_is_admin:  # others must not learn what the server has
        said = (line for line in lines if _MISSING.search(line) and not _NOT_A_FILE.search(line))
        named = [*_paths([*islice(said, _MOST_LINES), *read], folder / cwd), *_modules(lines, folder, folder / cwd)]
        if path := next(_hidden(named, folder, outside), None):
            return f"It needs {path}, which is on this machine but not in the sandbox. {_SHOW_IT}."
        if (top := _project_above(lines, folder)) and not outside.shows(top):
            return f"It needs the project {top}, but the sandbox shows only the working folder. {_SHOW_IT}."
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
        return "The sandbox may be the cause: a check can't reach the network or this machine's services. " + _NETWORK
    if full := no_space(context.settings, done.output):
        return full
    if _READ_ONLY_CACHE.search(done.output[-_LINE_CHARS * 10 :]):
        return (
            f"The sandbox may be the cause: a package cache is read-only there, unless it has the network. {_NETWORK}"
        )
    if context.copy and re.search(r"(?i)resource busy|EBUSY", done.output):
        return "The sandbox may be the cause: a large ignored folder can be emptied there, but not removed."
    if context.copy and re.search(r"(?i)cross-device link|EXDEV", done.output):
        return "The sandbox may be the cause: each ignored folder is a file system of its own there."
    if _HIDES_FILES.search(done.output):
        return "The sandbox may be the cause: it hides .env files, and what is outside the folder and sandbox_paths."
    return ""


def no_space(settings: Settings, output: str) -> str:
    """A sentence, or nothing. A command can fill its temporary space and end between two measurements."""
    if _NO_SPACE.search(output) and host.jail(settings) is Bubblewrap:
        with contextlib.suppress(OSError):
            if shutil.disk_usage(settings.home).free > 100 * limits.MB:  # or it is the disk that is full
                return f"It seems to have {limits.out_of_space(settings)}"
    return ""


def for_agent(context: RunContext, done: sandbox.Finished) -> str:
    """A sentence for a command of its own that failed, or nothing. It never tells what the host has."""
    if sandbox.problem(context.settings):
        return ""
    if full := no_space(context.settings, done.output):
        return full
    if not done.had_network and _NO_NETWORK.search(done.output):
        return f"The sandbox hides the network. {_NETWORK}"
    folder = context.workdir()
    said = filter(_MISSING.search, (line[:_LINE_CHARS] for line in done.output.splitlines()))
    paths = [path for path in _paths(list(islice(said, _MOST_LINES)), folder) if not path.is_relative_to(folder)]
    outside = sandbox.surroundings_of(context, "", network=done.had_network) if paths else None
    return sandbox.hint(context).strip() if outside and not all(map(outside.shows, paths)) else ""


def _paths(lines: list[str], cwd: Path) -> Iterator[Path]:
    names = dict.fromkeys(found[2] or found[3] for line in lines for found in _PATH.finditer(line))
    for name in islice(names, _MOST_LINES):
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            yield Path(os.path.normpath(cwd / Path(name.replace("$HOME/", "~/")).expanduser()))


def _modules(lines: list[str], folder: Path, cwd: Path) -> Iterator[Path]:
    """Where missing modules are installed from. A workspace links its packages to each other."""
    names = {found[1] for line in lines for found in _NO_MODULE.finditer(line)}
    for name in islice(names, _MOST_LINES):
        for place in (cwd, folder, *project_tools.folders_above(folder)):
            yield from filter(Path.is_symlink, [place / "node_modules" / name])
            for listing in place.glob("*venv/lib/python*/site-packages/*.pth"):
                sources = (Path(line) for line in os.fsdecode(start_of(listing)).splitlines() if line.startswith("/"))
                yield from (each for each in sources if any(each.glob(f"{name}/")) or any(each.glob(f"{name}.py")))


def _project_above(lines: list[str], folder: Path) -> Path | None:
    missed = [name for name, said in _NO_PROJECT.items() if any(re.search(said, line) for line in lines[-_MOST_LINES:])]
    above = project_tools.folders_above(folder)
    return next((each for each in above for name in missed if os.path.lexists(each / name)), None)


def _hidden(paths: list[Path], folder: Path, outside: Surroundings) -> Iterator[Path]:
    for path in paths:
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            # A link in the folder may lead out of it.
            real = path.resolve(strict=True)
            is_there = real.is_relative_to(folder) or outside.shows(real) or path.parts[1:2] in (("proc",), ("dev",))
            is_there |= outside.shows(path) and not path.is_symlink()  # such as a cache that is a link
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
