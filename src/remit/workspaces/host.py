"""What this machine can do for a sandbox. Showing a private copy at the folder's own path takes bubblewrap."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from remit.settings import Settings

log = logging.getLogger("remit.sandbox")
# No --new-session: the process already has a session without a terminal, and must stay in the group that is killed.
ISOLATION = ("--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--clearenv")
KERNEL = ("--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev")


@cache
def bubblewrap() -> str | None:
    # The system's comes first, since PATH may lead into a folder that agents write to.
    return shutil.which("bwrap", path="/usr/bin:/usr/local/bin:/bin") or shutil.which("bwrap")


def sandbox_problem(settings: Settings) -> str | None:
    """Why commands aren't sandboxed here, or None if they are."""
    return _probe() if settings.sandbox else "the sandbox setting is off"


@cache
def has_overlays(storage: Path | None = None) -> bool:
    """It takes bubblewrap 0.11, and a file system under `storage` that can hold an overlay's writes."""
    if _probe():
        return False
    with tempfile.TemporaryDirectory(dir=storage, prefix=".overlay-") as folder:
        lower, upper, work = (f"{folder}/{name}" for name in ("lower", "upper", "work"))
        for each in (lower, upper, work):
            Path(each).mkdir()
        return _failure("--overlay-src", lower, "--overlay", upper, work, lower) is None


@cache
def _probe() -> str | None:
    """It is tried once, with each kind of option that Remit can't do without."""
    problem: str | None
    if sys.platform != "linux":
        problem = "the sandbox needs Linux"
    elif bubblewrap() is None:
        problem = "bubblewrap is not installed (install the bubblewrap package)"
    else:
        with Path("/bin/sh").open("rb") as pinned, Path(os.devnull).open("rb") as empty:
            pin, data = pinned.fileno(), empty.fileno()
            mounts = ("--tmpfs", "/tmp", "--ro-bind-fd", str(pin), "/tmp/a", "--ro-bind-data", str(data), "/tmp/b")
            problem = _failure(*mounts, fds=(pin, data))
    if problem:
        log.warning("Commands are not sandboxed: %s.", problem)
    return problem


def _failure(*mounts: str, fds: tuple[int, ...] = ()) -> str | None:
    argv = [str(bubblewrap()), *ISOLATION, "--ro-bind", "/", "/", *mounts, *KERNEL, "--", "/bin/sh", "-c", ":"]
    try:
        done = subprocess.run(argv, env={}, pass_fds=fds, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"bubblewrap can't be started ({error})"
    said = done.stderr.decode(errors="replace").strip()[:300]
    return f"bubblewrap fails ({said}); it needs user namespaces and --ro-bind-fd" if done.returncode else None
