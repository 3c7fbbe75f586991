"""A project's own virtualenv and node_modules, which lie in the working folder or, for a subfolder, above it."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from remit.runtime.sandbox import mounts, toolchains
from remit.runtime.sandbox.view import View
from remit.workspaces.repositories import is_plain, repository_of

_ENVIRONMENTS = (".venv", "venv")


def folders_above(folder: Path) -> list[Path]:
    """Those that belong to the same project, nearest first. Never the user's home, or a shared one such as /tmp."""
    repository, home = repository_of(folder), Path.home().resolve()

    def belongs(each: Path) -> bool:
        is_within = repository is None or each.is_relative_to(repository.top)
        return is_within and not home.is_relative_to(each) and not each.stat().st_mode & 0o1000

    return list(takewhile(belongs, folder.parents))


def shown(folder: Path, cwd: Path, above: Sequence[Path]) -> Iterator[Path]:
    """What they need outside the folder. A command may `cd` to a part of the project that has its own virtualenv."""
    yield from (each / "node_modules" for each in above if is_plain(each / "node_modules"))
    inner = {each for each in (cwd, *cwd.parents) if each.is_relative_to(folder)}
    with contextlib.suppress(OSError):
        inner.update(map(Path, mounts.listing(str(folder), folder.lstat())[0]))
    named = (each / name for each in (folder, *inner, *above) for name in _ENVIRONMENTS)
    for environment in {*named, *toolchains.activated_in(folder)}:
        if os.access(environment, os.R_OK):
            yield from toolchains.for_virtualenv(environment, folder)


def variables(view: View, cwd: Path, above: Sequence[Path]) -> dict[str, str]:
    """Those that activate them. The nearest to the command come first."""

    def has(path: Path) -> bool:
        with contextlib.suppress(OSError, RuntimeError):
            found = view.resolve(path)
            return (view.locate(found) if found.is_relative_to(view.folder) else found).exists()
        return False

    folders = [*(each for each in (cwd, *cwd.parents) if each.is_relative_to(view.folder)), *above]
    # Without its marker, `venv` is an ordinary folder, in which file tools could put a false test runner.
    marked = (each / name for each in folders for name in (".venv/bin", "venv/pyvenv.cfg"))
    environment = next((each.parent for each in marked if has(each)), None)
    programs = [environment / "bin"] if environment else []
    programs += filter(has, (each / "node_modules/.bin" for each in folders))
    path = os.pathsep.join([*(str(each) for each in programs if os.pathsep not in str(each)), *os.get_exec_path()])
    return {"PATH": path} | ({"VIRTUAL_ENV": str(environment)} if environment else {})
