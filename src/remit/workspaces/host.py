"""Which sandbox this machine has. Showing a private copy at the folder's own path takes bubblewrap."""

import logging
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

from remit.settings import Settings
from remit.workspaces.jails import bubblewrap, canaries
from remit.workspaces.jails.base import Jail
from remit.workspaces.jails.bubblewrap import Bubblewrap
from remit.workspaces.jails.srt import Srt

log = logging.getLogger("remit.sandbox")
_proving = threading.Lock()


def candidates(settings: Settings) -> tuple[type[Jail], ...]:
    """The sandboxes that the settings allow here, best first."""
    offered = (Bubblewrap, Srt) if sys.platform == "linux" else (Srt,)
    return tuple(kind for kind in offered if settings.sandbox in (True, kind.name))


def jail(settings: Settings) -> type[Jail] | None:
    """The sandbox that commands run in: the first that passes the canaries."""
    return next((kind for kind in candidates(settings) if failure(kind) is None), None)


def sandbox_problem(settings: Settings) -> str | None:
    """Why commands can't be sandboxed here, or None if they can."""
    if not (kinds := candidates(settings)):
        return "bubblewrap needs Linux" if settings.sandbox else "the sandbox setting is off"
    return None if jail(settings) else _announced(f"{failure(kinds[0])} (`remit doctor` gives the remedy)")


def copy_problem(settings: Settings) -> str | None:
    """Why commands can't be shown a private copy here, or None if they can."""
    if candidates(settings) == (Srt,) or jail(settings) is Srt:
        return "the srt sandbox can't mount one"
    return sandbox_problem(settings)


def failure(kind: type[Jail]) -> str | None:
    """Why that sandbox can't be relied on. Each process tries it once, when it first needs to know."""
    with _proving:
        return _probe(kind)


@cache
def _probe(kind: type[Jail]) -> str | None:
    if missing := kind.missing():
        return f"{kind.name} is not installed" if kind.name in missing else f"{kind.name} lacks {' and '.join(missing)}"
    return canaries.failure(kind)


@cache
def _announced(problem: str) -> str:
    log.warning("Commands are not sandboxed: %s.", problem)
    return problem


@cache
def has_overlays(storage: Path | None = None) -> bool:
    """It takes bubblewrap 0.11, and a file system under `storage` that can hold an overlay's writes."""
    if sys.platform != "linux" or failure(Bubblewrap):
        return False
    with tempfile.TemporaryDirectory(dir=storage, prefix=".overlay-") as folder:
        lower, upper, work = (f"{folder}/{name}" for name in ("lower", "upper", "work"))
        for each in (lower, upper, work):
            Path(each).mkdir()
        return bubblewrap.can("--overlay-src", lower, "--overlay", upper, work, lower)
