"""A bug as a small repository, and the judge of a fix."""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Case:
    name: str
    files: dict  # path to text. Tests are named test_*.py.
    buggy: str  # the path of the file with the bug
    fix: tuple  # the reference fix, as (old text, new text) in that file
    held_out: str  # a pytest file that only the judge sees


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def make_repository(folder, case):
    quiet = "[pytest]\naddopts = -p no:asyncio\n"  # Remit's own tests need this plugin, which warns in every run
    write_files(folder, {".gitignore": "__pycache__/\n.pytest_cache/\n", "pytest.ini": quiet, **case.files})
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com", "-c", "commit.gpgsign=false"]
    for command in ("init -q -b main", "add .", "commit -q -m Start"):
        subprocess.run([*git, *command.split()], cwd=folder, check=True)


def read_sources(folder, case):
    """The case's own modules as they are now. Tests, configuration and added files are left behind."""
    names = [name for name in case.files if re.fullmatch(r"(?!test_|conftest).*\.py", Path(name).name)]
    return {name: (folder / name).read_bytes() if (folder / name).is_file() else b"" for name in names}


def jail(folder):
    """The start of a command that has no network, and sees only the system, Python and the folder."""
    readable = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", sys.base_prefix, sys.prefix)
    return [
        *["bwrap", "--unshare-all", "--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev"],
        *["--tmpfs", "/tmp"],
        *(word for path in readable for word in ("--ro-bind-try", path, path)),
        *["--bind", str(folder), str(folder), "--chdir", str(folder), "--remount-ro", "/"],
        *["--setenv", "PATH", f"{BIN}:/usr/bin:/bin", "--setenv", "HOME", "/tmp", "--"],
    ]


def run_tests(folder, seconds=30):
    command, env = [*jail(folder), "pytest", "-q"], {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=seconds)
    if done.stderr.startswith("bwrap:"):  # it must not pass for a failed fix
        raise RuntimeError(f"The tests could not be run in bubblewrap. {done.stderr}")
    return done


def is_fixed(case, sources, seconds=30):
    with tempfile.TemporaryDirectory(prefix="remit-judge-") as folder:
        write_files(Path(folder), {**case.files, **sources, "test_held_out.py": case.held_out})
        try:
            done = run_tests(folder, seconds)
        except subprocess.TimeoutExpired:
            return False
    # A module can skip the tests or exit while it is imported, so the exit code isn't enough.
    return done.returncode == 0 and bool(re.search(r"^\d+ passed(, \d+ warnings?)? in ", done.stdout, re.MULTILINE))
