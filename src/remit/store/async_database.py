"""Calling operations from async code."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from remit.domain.errors import Unavailable
from remit.store.database import Database
from remit.store.transaction import NeededOutside, Prepared, Tx

P = ParamSpec("P")
R = TypeVar("R")
log = logging.getLogger("remit.storage")


class Storage:
    """Runs operations on threads of its own, so that slow tools can't starve them."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self._readers = ThreadPoolExecutor(4, "remit-read")
        self._writers = ThreadPoolExecutor(4 if db.postgres else 1, "remit-write")

    async def read(self, operation: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        work = partial(self.db.read, operation, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._readers, work)

    async def write(self, operation: Callable[Concatenate[Tx, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        prepared: Prepared = {}
        work = partial(self.db.try_write, lambda tx: operation(tx, *args, **kwargs), prepared)
        while True:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._writers, work)
            except NeededOutside as needed:
                await asyncio.to_thread(needed.do, prepared)  # other writes go on meanwhile

    def close(self) -> None:
        self._readers.shutdown(wait=False, cancel_futures=True)
        self._writers.shutdown(wait=False, cancel_futures=True)


async def through_outages(attempt: Callable[[], Awaitable[R]]) -> R:
    """Try until the database is back: work that is paid for must not be dropped. `attempt` must be safe to repeat."""
    delay = 0.05
    while True:
        try:
            return await attempt()
        except Unavailable as error:
            if delay == 0.05:
                log.warning("%s Waiting for it.", error.message)
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.5)
