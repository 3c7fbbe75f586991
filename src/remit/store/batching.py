"""Shared commits: whatever is waiting goes into the next transaction, and nothing sleeps to fill one."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from remit.domain.errors import Unavailable

W = TypeVar("W")
R = TypeVar("R")
_MAX_BATCH = 100  # so that a large fleet's next commit overlaps the work that follows this one


class Batches(Generic[W, R]):
    """`commit` stores many writes at once, and returns a result for each."""

    def __init__(self, commit: Callable[[list[W]], Awaitable[Sequence[R]]]) -> None:
        self._commit = commit
        self._waiting: list[tuple[W, asyncio.Future[R]]] = []
        self._draining: asyncio.Task[None] | None = None

    def submit(self, write: W) -> asyncio.Future[R]:
        """Resolves once the write is durable. It commits even if the caller is cancelled."""
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((write, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        return future

    async def flush(self, timeout: float) -> None:
        if self._draining:
            await asyncio.wait([self._draining], timeout=timeout)

    async def close(self, timeout: float) -> None:
        await self.flush(timeout)
        if self._draining:
            self._draining.cancel()

    async def _drain(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_MAX_BATCH], self._waiting[_MAX_BATCH:]
            await self._store(batch)

    async def _store(self, batch: list[tuple[W, asyncio.Future[R]]]) -> None:
        try:
            results = await self._commit([write for write, _ in batch])
        except Exception as error:
            # One bad write fails alone. After an outage the batch may have committed, so it isn't sent again.
            if len(batch) > 1 and not isinstance(error, Unavailable):
                await self._store(batch[: len(batch) // 2])
                await self._store(batch[len(batch) // 2 :])
            else:
                for future in (future for _, future in batch if not future.done()):
                    future.set_exception(error)
            return
        for (_, future), result in zip(batch, results, strict=True):
            if not future.done():
                future.set_result(result)
