"""How many commands a worker runs at once, and the file descriptors that they take."""

import asyncio
import contextlib
import resource
from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Literal

from remit.settings import Settings

# A harness program waits for the commands that it asks for, so it must never hold a slot that they need.
Kind = Literal["command", "program", "start"]
_WANTED_FILES = 10_240  # the most that macOS gives

_pools: dict[tuple[asyncio.AbstractEventLoop, Kind, int], asyncio.Semaphore] = {}
_held: ContextVar[tuple[object, Kind] | None] = ContextVar("slot", default=None)


@contextlib.asynccontextmanager
async def slot(settings: Settings, kind: Kind = "command") -> AsyncIterator[None]:
    """Wait for a turn. A task that has its turn already goes straight on."""
    if _held.get() == (holder := (asyncio.current_task(), kind)):
        yield
        return
    async with _pool(kind, settings.sandbox_concurrency):
        token = _held.set(holder)
        try:
            yield
        finally:
            _held.reset(token)


def starting() -> asyncio.Semaphore:
    """A start holds a descriptor for each file that it guards, so there is one start at a time."""
    return _pool("start", 1)


def _pool(kind: Kind, size: int) -> asyncio.Semaphore:
    for key in list(_pools):
        if key[0].is_closed():
            _pools.pop(key, None)
    return _pools.setdefault((asyncio.get_running_loop(), kind, size), asyncio.Semaphore(size))


def open_files() -> int:
    """How many this process may have, once its soft limit is raised. Shells give as few as 256."""
    soft, hard = (
        _WANTED_FILES if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    if soft < (wanted := min(hard, _WANTED_FILES)):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
            return wanted
    return soft
