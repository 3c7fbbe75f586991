"""Asking git about a folder, outside the sandbox.

An agent may have written the folder's `.git`, and a repository's configuration can name programs to run. So git is
never pointed at it. It gets a throwaway git directory with Remit's configuration, which borrows only the data.
"""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from remit.workspaces.repositories import Repository, is_plain, line_of, start_of

SECONDS = 10
_BORROWED = ("index", "objects", "refs", "packed-refs", "reftable")
ALWAYS_IGNORED = ("node_modules", "__pycache__", ".venv")  # unless git tracks them
_KEPT_SETTINGS = (
    r"^(core\.(filemode|ignorecase|symlinks|autocrlf|eol|precomposeunicode)|extensions\.(objectformat|refstorage))$"
)
_CONFIG = """[core]
repositoryformatversion = 1
fsmonitor = false
untrackedCache = false
hooksPath = /dev/null
[submodule]
recurse = false
[grep]
fullName = false
"""


@dataclass(frozen=True)
class Git:
    program: str
    env: dict[str, str]
    seconds: float = SECONDS  # for each question

    def ask(self, cwd: Path, *words: str, stdin: str = "") -> str | None:
        """What it printed, or None if it failed or took too long."""
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            argv, given, limit = [self.program, *words], os.fsencode(stdin), self.seconds
            done = subprocess.run(argv, cwd=cwd, env=self.env, input=given, capture_output=True, timeout=limit)
            return None if done.returncode else os.fsdecode(done.stdout)
        return None


def find(workdir: Path) -> Git | None:
    """The installed git. One in the working folder doesn't count, since an agent may have put it there."""
    folders = [folder for folder in os.get_exec_path() if not Path(folder).resolve().is_relative_to(workdir)]
    program = shutil.which("git", path=os.pathsep.join([*filter(os.path.isabs, folders), "/usr/bin"]))
    # The user's own configuration is read for its ignore file.
    env = {name: os.environ[name] for name in ("HOME", "XDG_CONFIG_HOME") if name in os.environ}
    env |= {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_ALLOW_PROTOCOL": ""}
    return Git(program, env | {"GIT_DIR": os.devnull}) if program else None


def _settings(git: Git, git_dir: Path, pattern: str) -> dict[str, str]:
    if not is_plain(config := git_dir / "config"):
        return {}
    found = git.ask(Path("/"), "config", "--file", str(config), "--no-includes", "-z", "--get-regexp", pattern) or ""
    return dict(entry.split("\n", 1) for entry in found.split("\0") if "\n" in entry)


@contextlib.contextmanager
def opened(git: Git, top: Path, repository: Repository | None) -> Iterator[Git]:
    """Git for the files under `top`, with the repository's index and history if there is one."""
    with tempfile.TemporaryDirectory(prefix="remit-git-") as name:
        stand_in, config, head = Path(name), _CONFIG, "ref: refs/heads/main"
        (stand_in / "info").mkdir()
        excluded = "\n".join([*ALWAYS_IGNORED, ""]).encode()
        if repository:
            head = line_of(repository.git_dir / "HEAD")
            excluded += start_of(repository.common_dir / "info/exclude")
            for part in _BORROWED:
                if is_plain(source := (repository.git_dir if part == "index" else repository.common_dir) / part):
                    (stand_in / part).symlink_to(source)
            for shared in repository.git_dir.glob("sharedindex.*"):  # the rest of a split index
                (stand_in / shared.name).symlink_to(shared)
            for key, value in _settings(git, repository.common_dir, _KEPT_SETTINGS).items():
                if re.fullmatch(r"\w+", value):
                    config += "[{}]\n{} = {}\n".format(*key.split("."), value)
        for part in ("objects", "refs"):
            (stand_in / part).mkdir(exist_ok=True)
        (stand_in / "HEAD").write_bytes(os.fsencode(head + "\n"))
        (stand_in / "info/exclude").write_bytes(excluded)
        (stand_in / "config").write_text(config)
        (stand_in / "info/attributes").write_text("* !filter !diff\n")  # outranks the folder's .gitattributes
        yield replace(git, env=git.env | {"GIT_DIR": name, "GIT_WORK_TREE": str(top)})
