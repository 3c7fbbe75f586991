"""Where and how an MCP server's command starts.

A server runs outside the sandbox, and many launchers load code from the folder that they start in: `python -m` imports
from it, and `npx` reads its `.npmrc` and `node_modules`. So only a command that is known not to do so starts in the
working folder. Any other starts in a folder that agents can't reach, with `.` in its arguments written out.
"""

import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from remit.domain.errors import Invalid
from remit.settings import McpServerConfig, Settings

_INTERPRETER = re.compile(r"python[\d.]*|node", re.IGNORECASE)
_LAUNCHER = re.compile(r"python[\d.]*|node|np[mx]|pnp[mx]|yarn|bunx?|deno|uvx?|pipx|poetry|go|cargo|dotnet")
_PLAIN_OPTION = re.compile(r"-[bBEIOPqsSu]+|--no-warnings|--enable-source-maps")  # an interpreter's, that load nothing
_PROJECT_OPTIONS = ("--directory", "--project", "--prefix", "--from", "--with-editable", "--manifest-path")
_SEARCH_PATHS = ("PYTHONPATH", "NODE_PATH")
_CODE = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".sh", ".rb", ".php", ".pl", ".jar", ".dll")
_PROJECT_FILES = (".toml", ".pth", "package.json", ".npmrc", ".go", ".rs", ".cs")
# Such as `.`, `../docs`, `--root=.` and Docker's `.:/project`. A bare name is never taken for a path: an agent could
# make a folder with a package's name.
_RELATIVE = re.compile(r"(?P<option>--?[\w-]+=)?(?P<path>\.\.?(?:/[^:]*)?)(?P<rest>:.*)?")


@dataclass(frozen=True)
class Launch:
    """Runs share a server's process if theirs are equal."""

    command: tuple[str, ...]
    cwd: Path
    code_in_workdir: Path | None = field(default=None, compare=False)  # unless `cwd` has allowed that


def search_path(config: McpServerConfig) -> str:
    """Without relative entries, which would find an agent's files."""
    folders = config.env.get("PATH", os.environ.get("PATH", os.defpath)).split(os.pathsep)
    return os.pathsep.join(folder for folder in folders if Path(folder).is_absolute())


def launch_of(settings: Settings, name: str, workdir: Path) -> Launch:
    return _Launcher(settings, name, workdir).launch()


def may_be_loaded(path: str) -> bool:
    """Whether a file is code, or tells a launcher what to run."""
    return path.endswith((*_CODE, *_PROJECT_FILES))


def refusal(name: str, problem: str) -> Invalid:
    return Invalid(f"MCP server {name} {problem} under [mcp_servers.{name}] in config.toml.", code="mcp_server")


class _Launcher:
    def __init__(self, settings: Settings, name: str, workdir: Path) -> None:
        self._name, self._config, self._workdir = name, settings.mcp_servers[name], workdir
        self._home, self._workspaces = settings.home.resolve(), settings.workspaces_dir.resolve()

    def launch(self) -> Launch:
        program, *arguments = self._config.command
        cwd = self._chosen_folder()
        written_out = [self._written_out(each, cwd or self._workdir) for each in arguments]
        if cwd:
            return Launch((program, *arguments), cwd)
        found = Path(shutil.which(program, path=search_path(self._config)) or program)
        code = [*self._named_code(), *filter(Path.is_absolute, self._imported_from())]
        if found.is_absolute() and not found.is_relative_to(sys.prefix):  # Remit's own environment runs anyway
            code.append(found)
        cwd = self._workspaces / ".mcp" / re.sub(r"[^\w-]", "_", self._name)
        if not self._loads_nothing_from_cwd(found):
            code.append(cwd)  # launchers look in its parents too
        elif not self._exposes_home(self._workdir):
            cwd = self._workdir
        return Launch((program, *written_out), cwd, next(filter(self._meets_workdir, code), None))

    def _meets_workdir(self, path: Path) -> bool:
        # A virtualenv's `python` is a link to elsewhere, and yet loads what lies beside it.
        places, home = [path.resolve(), path.parent.resolve()], Path.home().resolve()
        if home.is_relative_to(self._workdir):  # agents never reach its dotfiles, such as ~/.nvm
            places = [each for each in places if not str(each).startswith(f"{home}/.")]
        holds_workdir = self._workdir.is_relative_to(path.resolve())
        return holds_workdir or any(each.is_relative_to(self._workdir) for each in places)

    def _imported_from(self) -> list[Path]:
        given = (self._config.env[name] for name in _SEARCH_PATHS if name in self._config.env)
        return [Path(each) for folders in given for each in folders.split(os.pathsep)]

    def _in_home(self, path: Path) -> bool:
        return path == self._home or (path.is_relative_to(self._home) and self._workspaces not in path.parents)

    def _exposes_home(self, path: Path) -> bool:
        return self._in_home(path) or self._home.is_relative_to(path)

    def _refuse_home(self, path: Path) -> Invalid:
        return refusal(
            self._name,
            f"can't be given {path}, since Remit keeps its database and keys in {self._home}. "
            "Work in a project's folder, or name another folder",
        )

    def _chosen_folder(self) -> Path | None:
        if self._config.cwd is None:
            return None
        given = Path(os.path.expanduser(self._config.cwd))  # noqa: PTH111 - Path's raises for an unknown user
        folder = (self._workdir / given).resolve()
        if self._in_home(folder) if given.is_absolute() else self._exposes_home(folder):
            raise self._refuse_home(folder)
        if not folder.is_dir():
            raise refusal(self._name, f"can't start in {folder}, which is not a folder. Create it, or correct cwd")
        return folder

    def _written_out(self, argument: str, base: Path) -> str:
        if found := _RELATIVE.fullmatch(argument):
            if self._exposes_home(path := (base / found["path"]).resolve()):
                raise self._refuse_home(path)
            return f"{found['option'] or ''}{path}{found['rest'] or ''}"
        if (path := Path(argument.rpartition("=")[2])).is_absolute() and path.resolve() == self._home:
            raise self._refuse_home(path)
        return argument

    def _named_code(self) -> list[Path]:
        """The programs, scripts and projects that the command names by their paths."""
        command = self._config.command
        launching = is_launcher = bool(_LAUNCHER.fullmatch(Path(command[0]).name))
        named = [command[0]] if "/" in command[0] else []
        for before, argument in pairwise(command):
            option, _, word = argument.rpartition("=")
            is_path = word.startswith("/") or _RELATIVE.fullmatch(word)
            is_project = is_launcher and (option or before) in _PROJECT_OPTIONS
            if is_path and (launching or is_project or word.endswith(_CODE)):
                named.append(word)
            elif word.endswith(_CODE) and "--directory" not in command and self._exists_nearby(word):
                named.append(word)  # with that option, uv would look for it there
            launching = launching and (argument.startswith("-") or argument in ("run", "exec"))
        if relative := [each for each in named if not each.startswith("/")]:
            raise refusal(
                self._name,
                f"names its code by a relative path, {relative[0]}, and would run what it finds there outside the "
                'sandbox. Give the absolute path, or say where it starts with cwd, such as cwd = "."',
            )
        return [Path(each) for each in named]

    def _exists_nearby(self, word: str) -> bool:
        """If not, a word such as `chart.js` is a package."""
        return any(os.path.isfile(folder / word) for folder in (self._workdir, self._home))  # noqa: PTH113 - never raises

    def _loads_nothing_from_cwd(self, program: Path) -> bool:
        """True of Python and Node with a script's absolute path, but not of a version manager's stand-in for them."""
        script = next((each for each in self._config.command[1:] if not _PLAIN_OPTION.fullmatch(each)), "")
        is_steered = "NODE_OPTIONS" in self._config.env or not all(map(Path.is_absolute, self._imported_from()))
        if is_steered or not script.startswith("/"):
            return False
        if not (program.is_absolute() and program.is_file() and _INTERPRETER.fullmatch(program.resolve().name)):
            return False
        # Launchers such as npx are scripts too, and their names lack a suffix or lie in npm's own folder.
        with program.open("rb") as file:
            return file.read(2) != b"#!" and script.endswith(_CODE) and "/node_modules/npm/" not in script
